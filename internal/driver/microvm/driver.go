// Package microvm runs each sandbox on its own Linux kernel. It owns all that
// the monitors share: the kernel, disks, jails, snapshots and causes of death.
// Packages firecracker and qemu each add the control of one monitor.
//
// The driver's directory holds:
//
//	assets/          downloads, which never change
//	builds/HASH/     what machines of one build boot and restore with
//	pool/machines/   a directory for each machine
//	pool/snapshots/  the caller's snapshots
//
// Where the host has a disk pool, the last two are in that.
package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/driver/microvm/kernel"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Machines run as users from a range that no distribution assigns.
const (
	firstUID = 0x7000_0000
	uidCount = 1 << 27
)

const agentProgram = "brig-guest"

// Options are the operator's settings.
type Options struct {
	Kernel kernel.Source
	Limits RateLimits
}

// Assets returns the directory for downloads in a driver's directory.
func Assets(dir string) string { return filepath.Join(dir, "assets") }

// Setup prepares the kernel. It may be repeated, and needs the
// network only for a kernel that it has not prepared before.
func Setup(ctx context.Context, cfg driver.Config, opts Options, progress io.Writer) error {
	dir, err := resolve(cfg.Dir)
	if err != nil {
		return err
	}
	return kernel.Prepare(ctx, Assets(dir), opts.Kernel, progress)
}

// resolve makes dir, and returns a path to it that is absolute and has no links.
func resolve(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// Driver is a [driver.Driver] of microVMs under one monitor.
type Driver struct {
	monitor Monitor
	traits  Traits
	limits  RateLimits
	info    driver.Info
	log     *slog.Logger
	builds  string
	pool    pool
	cgroups *cgroup.Parent
	bootID  string
	// host names what a restore depends on and no build holds.
	host string
	// blanks maps ids to the prepared machines that no Start has taken.
	blanks sync.Map

	mu       sync.Mutex
	uids     map[int]string      // The machines on disk, by user.
	machines map[string]*machine // The machines being watched.
}

// Open returns the driver in cfg.Dir, which [Setup] has prepared.
func Open(cfg driver.Config, opts Options, monitor Monitor) (*Driver, error) {
	dir, err := resolve(cfg.Dir)
	if err != nil {
		return nil, err
	}
	k, err := kernel.Find(Assets(dir), opts.Kernel)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("the guest kernel is not set up: run `brig setup`")
	} else if err != nil {
		return nil, err
	}
	d := &Driver{
		monitor: monitor, traits: monitor.Traits(), limits: opts.Limits, log: cfg.Log,
		builds: filepath.Join(dir, "builds"),
		uids:   map[int]string{}, machines: map[string]*machine{},
	}
	if d.log == nil {
		d.log = slog.Default()
	}
	build, err := installBuild(d.builds, k, filepath.Join(cfg.Helpers, agentProgram), d.traits)
	if err != nil {
		return nil, fmt.Errorf("keep the runtime's build: %w", err)
	}
	if d.pool, err = openPool(context.Background(), dir, cfg.Pool); err != nil {
		return nil, err
	}
	d.info = driver.Info{
		Stamp:     sandbox.Stamp{Runtime: d.traits.Name, Format: snapshotFormat, Build: build, CPU: cpuIdentity()},
		Isolation: sandbox.IsolationVM,
		Storage:   d.pool.snapshots(),
		Builds:    d.builds,
		Slowdown:  slowdown(d.traits.Emulated),
	}
	if reflink.Supported(d.pool.snapshots()) {
		d.info.Cloned = []string{diskFile, memoryFile}
	}
	if d.traits.Emulated {
		d.info.Isolation = sandbox.IsolationEmulatedVM
		d.info.Stamp.CPU = "emulated-" + d.info.Stamp.CPU
	}
	if d.bootID, err = kernelSetting("random/boot_id"); err != nil {
		return nil, err
	}
	release, err := kernelSetting("osrelease")
	if err != nil {
		return nil, err
	}
	d.host = d.traits.Version + " on Linux " + release

	ids, err := names(d.pool.machines())
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if h, err := d.readRecord(id); err == nil {
			d.uids[h.UID] = id
		}
	}
	d.cgroups, err = cgroup.Open(cfg.Cgroup)
	return d, err
}

func kernelSetting(name string) (string, error) {
	value, err := os.ReadFile("/proc/sys/kernel/" + name)
	return strings.TrimSpace(string(value)), err
}

func names(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// Info implements [driver.Driver].
func (d *Driver) Info() driver.Info { return d.info }

func (d *Driver) machineDir(id string) string { return filepath.Join(d.pool.machines(), id) }

func (d *Driver) readRecord(id string) (h handle, err error) {
	data, err := os.ReadFile(filepath.Join(d.machineDir(id), recordFile))
	if err == nil {
		err = json.Unmarshal(data, &h)
	}
	return h, err
}

// takeUID picks at random, so that the servers of one host need not agree.
func (d *Driver) takeUID(id string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		if uid := firstUID + rand.IntN(uidCount); d.uids[uid] == "" {
			d.uids[uid] = id
			return uid
		}
	}
}

// Remove implements [driver.Driver].
func (d *Driver) Remove(ctx context.Context, id string) error {
	if !validID.MatchString(id) {
		return fmt.Errorf("%q is not a machine's id", id)
	}
	return d.remove(ctx, id)
}

// Sweep implements [driver.Driver].
func (d *Driver) Sweep(ctx context.Context, machines, builds map[string]bool) error {
	onDisk, errDisk := names(d.pool.machines())
	grouped, errGroups := d.cgroups.List()
	if err := errors.Join(errDisk, errGroups); err != nil {
		return err
	}
	var errs []error
	inUse := map[string]bool{d.info.Stamp.Build: true}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(append(onDisk, grouped...)))) {
		if !machines[id] {
			errs = append(errs, d.remove(ctx, id))
		} else if h, err := d.readRecord(id); err == nil {
			inUse[h.Stamp.Build] = true
		}
	}
	kept, err := names(d.builds)
	for _, build := range kept {
		if !inUse[build] && !builds[build] {
			errs = append(errs, hostfs.RemoveAll(filepath.Join(d.builds, build)))
		}
	}
	return errors.Join(append(errs, err)...)
}

// remove deletes a machine, whole or half-made. Every path that ends one calls it.
func (d *Driver) remove(ctx context.Context, id string) error {
	if b := d.takeBlank(id); b != nil {
		return b.discard(ctx)
	}
	d.mu.Lock()
	m := d.machines[id]
	d.mu.Unlock()
	if m != nil {
		m.destroyed.Store(true)
	}
	group := d.cgroups.Group(id)
	_ = group.SetLowPriority(true) // Freeing the guest's memory can wait for others. The group may be gone.
	if err := removeGroup(ctx, group); err != nil {
		return err
	}
	if m != nil {
		m.watching.Wait()
	}
	if err := hostfs.RemoveAll(d.machineDir(id)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.machines, id)
	maps.DeleteFunc(d.uids, func(_ int, owner string) bool { return owner == id })
	return nil
}

// Close implements [driver.Driver]. The pool stays mounted for the machines.
func (d *Driver) Close() error {
	var errs []error
	for id := range d.blanks.Range {
		errs = append(errs, d.remove(context.Background(), id.(string)))
	}
	d.mu.Lock()
	machines := d.machines
	d.machines = map[string]*machine{}
	d.mu.Unlock()
	for _, m := range machines {
		m.stopWatching()
	}
	return errors.Join(append(errs, d.cgroups.Close())...)
}
