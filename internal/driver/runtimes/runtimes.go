// Package runtimes chooses, sets up and opens the runtime that a server uses.
package runtimes

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/gvisor"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/firecracker"
	"github.com/brig-sandbox/brig/internal/driver/microvm/qemu"
)

// The names that --runtime takes.
const (
	Auto        = "auto"
	Firecracker = firecracker.Name
	QEMU        = qemu.Name
	GVisor      = "gvisor"
)

// Names lists the runtimes.
var Names = []string{Firecracker, QEMU, GVisor}

func unknown(name string) error {
	return fmt.Errorf("%q is not a runtime: use auto, firecracker, qemu or gvisor", name)
}

// Setup does all for the named runtime that needs the network. Once it has
// succeeded it is quick, and needs none.
func Setup(ctx context.Context, name string, cfg driver.Config, opts Options, progress io.Writer) error {
	switch name {
	case GVisor:
		return nil
	case QEMU:
		if err := require(name, qemu.Check()); err != nil {
			return err
		}
	case Firecracker:
		if err := setupFirecracker(ctx, cfg, opts, progress); err != nil {
			return err
		}
	default:
		return unknown(name)
	}
	return microvm.Setup(ctx, cfg, opts.microvm(), progress)
}

func setupFirecracker(ctx context.Context, cfg driver.Config, opts Options, progress io.Writer) error {
	if err := require(Firecracker, microvm.CheckKVM()); err != nil {
		return err
	}
	assets := microvm.Assets(cfg.Dir)
	if _, err := firecracker.Find(opts.Firecracker, assets); !errors.Is(err, firecracker.ErrNotFound) {
		return err
	}
	fmt.Fprintln(progress, "Downloading Firecracker", firecracker.Release)
	if err := firecracker.Download(ctx, opts.Debian.Route.Client(), firecracker.OfficialReleases, assets); err != nil {
		return fmt.Errorf("download Firecracker, or give its path with --firecracker: %w", err)
	}
	return nil
}

// Open returns the driver of the named runtime, which [Setup] has prepared.
func Open(name string, cfg driver.Config, opts Options) (driver.Driver, error) {
	if name == GVisor {
		return gvisor.Open(cfg)
	}
	monitor, err := openMonitor(name, cfg, opts)
	if err != nil {
		return nil, err
	}
	d, err := microvm.Open(cfg, opts.microvm(), monitor)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func openMonitor(name string, cfg driver.Config, opts Options) (microvm.Monitor, error) {
	if name != QEMU && name != Firecracker {
		return nil, unknown(name)
	}
	if name == Firecracker || microvm.HardwareVirtualization() {
		if err := require(name, microvm.CheckKVM()); err != nil {
			return nil, err
		}
	}
	if name == QEMU {
		return qemu.New()
	}
	programs, err := firecracker.Find(opts.Firecracker, microvm.Assets(cfg.Dir))
	return firecracker.New(programs), err
}

func require(runtime string, check driver.Check) error {
	if check.OK {
		return nil
	}
	return fmt.Errorf("the runtime %s needs %s: %s. %s", runtime, check.Name, check.Detail, check.Fix)
}

// Checks examines the host for the named runtime. It leaves nothing changed.
func Checks(name string, cfg driver.Config, opts Options) []driver.Check {
	return append(ownChecks(name, cfg, opts), checkLink(name))
}

func ownChecks(name string, cfg driver.Config, opts Options) []driver.Check {
	switch name {
	case GVisor:
		return gvisor.Check(cfg)
	case QEMU:
		kvm := microvm.CheckKVM()
		if !microvm.HardwareVirtualization() {
			kvm.Required = false
			kvm.Detail += ", so guests are emulated: slow, and no security boundary"
		}
		return append([]driver.Check{kvm, qemu.Check()}, microvm.Checks(cfg, opts.microvm())...)
	case Firecracker:
		return append([]driver.Check{microvm.CheckKVM(), checkFirecracker(cfg.Dir, opts)}, microvm.Checks(cfg, opts.microvm())...)
	default:
		return []driver.Check{{Name: "runtime", Required: true, Detail: unknown(name).Error()}}
	}
}

func checkFirecracker(dir string, opts Options) driver.Check {
	check := driver.Check{Name: "Firecracker", Required: true, OK: true}
	switch programs, err := firecracker.Find(opts.Firecracker, microvm.Assets(dir)); {
	case err == nil:
		check.Detail = programs.Version + " at " + programs.Firecracker
	case errors.Is(err, firecracker.ErrNotFound):
		check.Detail = fmt.Sprintf("`brig setup` will download %s: %v", firecracker.Release, err)
	default:
		check.OK, check.Detail, check.Fix = false, err.Error(), "Correct --firecracker, or leave it out to download a release."
	}
	return check
}

// Teardown unmounts what a runtime mounted in its directory, so that the
// directory can be removed. It may be repeated.
func Teardown(dir string) error { return microvm.Teardown(dir) }
