// Package gvisor runs each machine on its own gVisor sentry, a kernel in user
// space, on the systrap platform, which needs no hardware virtualization.
//
// The driver starts the sentry itself, with the isolation that runsc would give
// it. runsc can't back an EROFS root's overlay with a disk unless it also runs a
// gofer, and can't give a guest one CPU, or less memory than its cgroup has.
// The sentry's flags and control calls are not a stable interface: launch.go,
// start.go, nic.go and snapshot.go must keep working with every build of every format
// up to [snapshotFormat].
package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Name is the runtime's name in settings and stamps.
const Name = "gvisor"

// The directories in [driver.Config.Dir].
const (
	buildsDir   = "builds"
	machinesDir = "machines"
)

// The directories in [driver.Config.Pool], or else in Dir.
const (
	disksDir     = "disks"
	snapshotsDir = "snapshots"
)

var validID = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

// Driver implements [driver.Driver].
type Driver struct {
	dir string
	// pool has the files that are cloned. It may be dir.
	pool    string
	clones  bool
	log     *slog.Logger
	cgroups *cgroup.Parent
	stamp   sandbox.Stamp
	// hostBoot changes when the host restarts.
	hostBoot string
	// blanks maps ids to the prepared machines that no Start has taken.
	blanks sync.Map

	// closing ends when the driver is closed, which stops the watchers.
	closing  context.Context
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// Open prepares config.Dir and copies the current build into it.
func Open(config driver.Config) (driver.Driver, error) {
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	pool := cmp.Or(config.Pool, dir)
	for name, parent := range map[string]string{buildsDir: dir, machinesDir: dir, disksDir: pool, snapshotsDir: pool} {
		if err := os.MkdirAll(filepath.Join(parent, name), 0o700); err != nil {
			return nil, err
		}
	}
	if pool != dir {
		// The caller's snapshots are a cache, and those from before there was a pool would never be used.
		if err := hostfs.RemoveAll(filepath.Join(dir, snapshotsDir)); err != nil {
			return nil, err
		}
	}
	build, err := installBuild(config.Helpers, filepath.Join(dir, buildsDir))
	if err != nil {
		return nil, fmt.Errorf("install gVisor: %w", err)
	}
	cpu, err := hostCPU()
	if err != nil {
		return nil, err
	}
	hostBoot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	cgroups, err := cgroup.Open(config.Cgroup)
	if err != nil {
		return nil, err
	}
	d := &Driver{
		dir:      dir,
		pool:     pool,
		clones:   reflink.Supported(pool),
		log:      config.Log,
		cgroups:  cgroups,
		stamp:    sandbox.Stamp{Runtime: Name, Format: snapshotFormat, Build: build, CPU: cpu},
		hostBoot: strings.TrimSpace(string(hostBoot)),
	}
	if d.log == nil {
		d.log = slog.Default()
	}
	d.closing, d.stop = context.WithCancel(context.Background())
	return d, nil
}

// Info implements [driver.Driver].
func (d *Driver) Info() driver.Info {
	info := driver.Info{
		Stamp:     d.stamp,
		Isolation: sandbox.IsolationUserKernel,
		Storage:   filepath.Join(d.pool, snapshotsDir),
		Builds:    filepath.Join(d.dir, buildsDir),
		Slowdown:  1,
	}
	if d.clones {
		info.Cloned = []string{diskFile}
	}
	return info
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
	ids, err := d.cgroups.List()
	if err != nil {
		return err
	}
	dirs, err := os.ReadDir(filepath.Join(d.dir, machinesDir))
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		ids = append(ids, dir.Name())
	}
	keep := map[string]bool{}
	maps.Copy(keep, builds)
	keep[d.stamp.Build] = true
	var errs []error
	for _, id := range ids {
		if !machines[id] {
			errs = append(errs, d.remove(ctx, id))
		} else if build, err := os.Readlink(filepath.Join(d.machineDir(id), buildLink)); err == nil {
			keep[filepath.Base(build)] = true
		}
	}
	installed, err := os.ReadDir(filepath.Join(d.dir, buildsDir))
	for _, build := range installed {
		if !keep[build.Name()] {
			errs = append(errs, removeBuild(d.buildDir(build.Name())))
		}
	}
	return errors.Join(append(errs, err)...)
}

// remove kills a machine's processes and deletes whatever part of it exists.
func (d *Driver) remove(ctx context.Context, id string) error {
	if b := d.takeBlank(id); b != nil {
		return b.discard(ctx)
	}
	if err := d.cgroups.Group(id).Remove(ctx); err != nil {
		return err
	}
	// The disk goes first, since only the directory shows a sweep that there is a machine.
	for _, path := range append(d.diskPaths(id), d.machineDir(id)) {
		if err := hostfs.RemoveAll(path); err != nil {
			return err
		}
	}
	return nil
}

// Close implements [driver.Driver].
func (d *Driver) Close() error {
	var errs []error
	for id := range d.blanks.Range {
		errs = append(errs, d.remove(context.Background(), id.(string)))
	}
	d.stop()
	d.watchers.Wait()
	return errors.Join(append(errs, d.cgroups.Close())...)
}

func (d *Driver) machineDir(id string) string  { return filepath.Join(d.dir, machinesDir, id) }
func (d *Driver) buildDir(build string) string { return filepath.Join(d.dir, buildsDir, build) }

// hostCPU names the processor's model. Its list of flags would change with the
// host's kernel, and the sentry checks those itself when it restores.
func hostCPU() (string, error) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return "", err
	}
	first, _, _ := strings.Cut(string(info), "\n\n")
	var parts []string
	for line := range strings.SplitSeq(first, "\n") {
		switch key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) {
		case "vendor_id", "cpu family", "model", "CPU implementer", "CPU part":
			parts = append(parts, strings.TrimSpace(value))
		}
	}
	return strings.Join(parts, "-"), nil
}
