package runtimes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/firecracker"
	"github.com/brig-sandbox/brig/internal/driver/microvm/qemu"
)

// host answers the questions on which the choice depends. Each is asked only if it matters.
type host struct {
	hardware bool
	kvm      func() driver.Check
	// isSetUp reports whether the data directory has been prepared for a microVM runtime.
	isSetUp             func(name string) bool
	haveFirecracker     func() bool
	canFetchFirecracker func() bool
	haveQEMU            func() bool
}

// Choose returns the runtime that name means on this host, and why. A runtime
// that is named is never replaced by another. Choose asks the network only
// before the first setup, and only on a host that has QEMU and no Firecracker.
func Choose(name string, opts Options) (chosen, reason string, err error) {
	if err := opts.validate(); err != nil {
		return "", "", err
	}
	assets := func(name string) string { return microvm.Assets(filepath.Join(opts.Dir, name)) }
	return host{
		hardware: microvm.HardwareVirtualization(),
		kvm:      microvm.CheckKVM,
		isSetUp: func(name string) bool {
			downloads, _ := os.ReadDir(assets(name))
			return len(downloads) > 0
		},
		haveFirecracker: func() bool {
			// One that was named and is unfit is reported by Setup.
			_, err := firecracker.Find(opts.Firecracker, assets(Firecracker))
			return !errors.Is(err, firecracker.ErrNotFound)
		},
		canFetchFirecracker: func() bool {
			return firecracker.Obtainable(context.Background(), opts.Debian.Route.Client(), firecracker.OfficialReleases)
		},
		haveQEMU: func() bool { return qemu.Check().OK },
	}.choose(strings.ToLower(strings.TrimSpace(name)))
}

func (h host) choose(name string) (chosen, reason string, err error) {
	switch {
	case name == QEMU && !h.hardware:
		return name, "it was asked for; with no hardware virtualization it emulates the CPU, which is no security boundary", nil
	case slices.Contains(Names, name):
		return name, "it was asked for", nil
	case name != Auto && name != "":
		return "", "", unknown(name)
	case !h.hardware:
		return GVisor, "the CPU has no hardware virtualization", nil
	}
	if kvm := h.kvm(); !kvm.OK {
		// A host that has run microVMs must not lose them to a module that failed to load.
		if h.isSetUp(Firecracker) || h.isSetUp(QEMU) {
			return "", "", fmt.Errorf("this data directory is set up for microVMs, but KVM can't be used: %s. %s", kvm.Detail, kvm.Fix)
		}
		return GVisor, "the CPU has hardware virtualization, but KVM can't be used: " + kvm.Detail, nil
	}
	switch {
	case h.haveFirecracker() || !h.haveQEMU():
	case h.isSetUp(QEMU):
		return QEMU, "the host has hardware virtualization and no Firecracker, and QEMU is set up", nil
	case !h.canFetchFirecracker():
		return QEMU, "the host has hardware virtualization, and Firecracker is neither installed nor to be downloaded", nil
	}
	return Firecracker, "the host has hardware virtualization", nil
}
