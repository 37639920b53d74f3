package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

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
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (_ driver.Machine, err error) {
	if err := validate(spec); err != nil {
		return nil, err
	}
	h := handle{Version: handleVersion, ID: spec.ID, BootID: d.bootID, Stamp: d.info.Stamp, Resources: spec.Resources, Root: spec.Root.Digest}
	var from manifest
	restoring := spec.From != "" && !spec.Cold
	if restoring {
		if from, err = d.checkRestorable(spec); err != nil {
			return nil, err
		}
		h.Stamp = from.Stamp
	} else if spec.From != "" {
		if err := checkDisk(filepath.Join(spec.From, diskFile), spec.Resources); err != nil {
			return nil, err
		}
	}

	if err := os.Mkdir(d.machineDir(spec.ID), 0o700); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.remove(context.WithoutCancel(ctx), spec.ID))
		}
	}()
	h.UID = d.takeUID(spec.ID)
	m := d.newMachine(h)
	vm := m.vm
	vm.Build = filepath.Join(d.builds, h.Stamp.Build)
	vm.KernelArgs = strings.TrimSpace(kernelArgs + " " + d.traits.KernelArgs)
	vm.Limits, vm.Restoring = d.limits, restoring
	if err := m.makeFiles(ctx, spec, restoring); err != nil {
		return nil, err
	}
	if vm.Tap, err = spec.Link.AttachTap(h.UID, h.UID); err != nil {
		return nil, err
	}
	if _, err := d.cgroups.Create(spec.ID, cgroup.Limits{CPUs: spec.Resources.CPUs, MemoryBytes: m.memoryLimit(), Tasks: maxTasks}); err != nil {
		return nil, err
	}
	if err := m.limitMemory(0); err != nil {
		return nil, err
	}
	if spec.Background {
		if err := m.group.SetLowPriority(true); err != nil {
			return nil, err
		}
	}
	if err := m.spawn(&vm, spec); err != nil {
		return nil, fmt.Errorf("start %s: %w", d.traits.Name, err)
	}
	if err := m.launch(ctx, &vm); err != nil {
		if restoring && from.Host != d.host && ctx.Err() == nil {
			return nil, fmt.Errorf("%w: it was taken with %s: %w", driver.ErrIncompatible, from.Host, err)
		}
		return nil, err
	}
	if spec.Background {
		if err := m.group.SetLowPriority(false); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// launch makes the guest run. If it fails, it ends the monitor to quote all of its output.
func (m *machine) launch(ctx context.Context, vm *VM) error {
	err := m.control(ctx, controlTimeout, func(ctx context.Context, _ *VM) error { return m.driver.monitor.Launch(ctx, vm) })
	if err == nil || ctx.Err() != nil {
		return err
	}
	err = errors.Join(err, m.Destroy(ctx))
	return fmt.Errorf("launch %s: %w; its last output: %q", m.driver.traits.Name, err, m.console.lastOutput(maxQuoteBytes))
}

func validate(spec driver.Spec) error {
	size := spec.Resources
	switch {
	case !validID.MatchString(spec.ID):
		return fmt.Errorf("%q can't name a machine", spec.ID)
	case size.CPUs < 1 || size.CPUs > maxCPUs:
		return sandbox.Errorf(sandbox.CodeInvalid, "a microVM can't have %d CPUs", size.CPUs).WithHint("Ask for 1 to %d.", maxCPUs)
	case size.MemoryMiB < minMemoryMiB:
		return sandbox.Errorf(sandbox.CodeInvalid, "a microVM can't boot in %d MiB of memory", size.MemoryMiB).WithHint("Ask for at least %d MiB.", minMemoryMiB)
	case size.DiskMiB < minDiskMiB:
		return sandbox.Errorf(sandbox.CodeInvalid, "a microVM's disk can't be %d MiB", size.DiskMiB).WithHint("Ask for at least %d MiB.", minDiskMiB)
	}
	return nil
}

// makeFiles gives the machine its record, its disk, and the memory that it starts with.
func (m *machine) makeFiles(ctx context.Context, spec driver.Spec, restoring bool) error {
	record, err := json.Marshal(m.handle)
	if err != nil {
		return err
	}
	if err := os.WriteFile(m.file(recordFile), record, 0o600); err != nil {
		return err
	}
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
	if restoring {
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
