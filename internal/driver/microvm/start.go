package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// kernelArgs suit a guest with no PCI bus or keyboard, which is paused for
// long stretches, and whose panic must end its monitor.
const kernelArgs = "console=ttyS0 quiet panic=-1 pci=off swiotlb=noforce i8042.noaux i8042.nokbd i8042.nomux " +
	"nowatchdog no_timer_check rcupdate.rcu_cpu_stall_suppress=1 rcupdate.rcu_expedited=1 cgroup_favordynmods=true " +
	"random.trust_cpu=on cryptomgr.notests apparmor=0 audit=0 transparent_hugepage=madvise"

// The sizes that a guest can have.
const (
	maxCPUs      = 32
	minMemoryMiB = 128
	minDiskMiB   = 16
)

// maxTasks bounds a monitor's threads: one for each CPU, and workers for its drives.
const maxTasks = 256

var validID = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

// Start implements [driver.Driver].
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	b := d.takeBlank(spec.ID)
	from, err := d.checkSpec(spec)
	if b != nil {
		var failure error
		if err == nil && from.Stamp == b.handle.Stamp {
			if failure = b.start(ctx, spec); failure == nil {
				return b.machine, nil
			}
			if ctx.Err() != nil {
				return nil, errors.Join(failure, b.discard(ctx))
			}
			d.log.Warn("a blank machine failed to start, and a new one is tried", "machine", spec.ID, "error", failure)
		}
		if stuck := b.discard(ctx); stuck != nil {
			return nil, errors.Join(err, failure, stuck)
		}
	}
	if err != nil {
		return nil, err
	}
	if b, err = d.newBlank(ctx, spec.ID, spec.Link, from.Stamp); err != nil {
		return nil, err
	}
	if err := b.start(ctx, spec); err != nil {
		if errors.Is(err, errLaunch) && b.setup.Restoring && from.Host != d.host {
			err = fmt.Errorf("%w: it was taken with %s: %w", driver.ErrIncompatible, from.Host, err)
		}
		return nil, errors.Join(err, b.discard(ctx))
	}
	return b.machine, nil
}

// checkSpec returns the manifest of the memory that spec restores, or only this build's stamp if it boots.
func (d *Driver) checkSpec(spec driver.Spec) (manifest, error) {
	err := validate(spec.Resources)
	if err == nil && spec.From != "" {
		if !spec.Cold {
			return d.checkRestorable(spec)
		}
		err = checkDisk(filepath.Join(spec.From, diskFile), spec.Resources)
	}
	return manifest{Stamp: d.info.Stamp}, err
}

// start gives b its size and its files, and makes its guest run.
func (b *blank) start(ctx context.Context, spec driver.Spec) error {
	size := spec.Resources
	b.handle.Root, b.handle.Resources, b.vm.Resources, b.setup.Resources = spec.Root.Digest, size, size, size
	b.setup.Restoring = spec.From != "" && !spec.Cold
	files := map[string]string{JailRoot: spec.Root.Path, JailDisk: b.file(diskFile), JailMemory: b.file(memoryFile)}
	if b.setup.Restoring {
		files[JailState] = filepath.Join(spec.From, stateFile)
	}
	if err := b.makeFiles(ctx, spec); err != nil {
		return err
	}
	if b.setup.Restoring {
		b.prefetch(filepath.Join(spec.From, workingSetFile))
	}
	limits := cgroup.Limits{CPUs: size.CPUs, MemoryBytes: b.memoryLimit()}
	if err := errors.Join(b.group.Limit(limits), b.limitMemory(0), b.group.SetLowPriority(spec.Background)); err != nil {
		return err
	}
	err := b.addFiles(files)
	if err == nil && b.process == nil {
		err = b.spawn()
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", b.driver.traits.Name, err)
	}
	if err := b.launch(ctx); err != nil || !spec.Background {
		return err
	}
	return b.group.SetLowPriority(false)
}

// errLaunch marks a failure of the monitor's own to boot or restore its guest.
var errLaunch = errors.New("launch")

// launch makes the guest run. If it fails, it ends the monitor to quote all of its output.
func (b *blank) launch(ctx context.Context) error {
	err := b.control(ctx, controlTimeout, func(ctx context.Context, _ *VM) error { return b.driver.monitor.Launch(ctx, &b.setup) })
	if err == nil || ctx.Err() != nil {
		return err
	}
	err = errors.Join(err, b.Destroy(ctx))
	return fmt.Errorf("%w %s: %w; its last output: %q", errLaunch, b.driver.traits.Name, err, b.console.lastOutput(maxQuoteBytes))
}

func validate(size sandbox.Resources) error {
	switch {
	case size.CPUs < 1 || size.CPUs > maxCPUs:
		return sandbox.Errorf(sandbox.CodeInvalid, "a microVM can't have %d CPUs", size.CPUs).WithHint("Ask for 1 to %d.", maxCPUs)
	case size.MemoryMiB < minMemoryMiB:
		return sandbox.Errorf(sandbox.CodeInvalid, "a microVM can't boot in %d MiB of memory", size.MemoryMiB).WithHint("Ask for at least %d MiB.", minMemoryMiB)
	case size.DiskMiB < minDiskMiB:
		return sandbox.Errorf(sandbox.CodeInvalid, "a microVM's disk can't be %d MiB", size.DiskMiB).WithHint("Ask for at least %d MiB.", minDiskMiB)
	}
	return nil
}

// makeFiles gives the machine its disk, and the memory that it starts with.
func (m *machine) makeFiles(ctx context.Context, spec driver.Spec) (err error) {
	if spec.From != "" {
		err = reflink.Clone(filepath.Join(spec.From, diskFile), m.file(diskFile))
	} else {
		err = makeDisk(ctx, m.file(diskFile), spec.Resources.DiskMiB)
	}
	if err != nil {
		return err
	}
	if err := os.Chown(m.file(diskFile), m.vm.UID, m.vm.UID); err != nil {
		return err
	}
	if spec.From != "" && !spec.Cold {
		return hostfile.Share(filepath.Join(spec.From, memoryFile), m.file(memoryFile))
	}
	return hostfile.CreateSparse(m.file(memoryFile), int64(spec.Resources.MemoryMiB)<<20)
}

// makeDisk makes an empty file system. Its journal keeps it whole when the guest dies.
func makeDisk(ctx context.Context, path string, sizeMiB int) error {
	if err := hostfile.CreateSparse(path, int64(sizeMiB)<<20); err != nil {
		return err
	}
	const bytesPerInode = 8 << 10 // Package trees hold many small files.
	return hostcmd.Run(ctx, "mkfs.ext4", "-q", "-F", "-b", "4096", "-I", "256", "-i", strconv.Itoa(bytesPerInode), "-m", "0",
		"-O", "^resize_inode", "-E", "lazy_itable_init=1,lazy_journal_init=1", path)
}
