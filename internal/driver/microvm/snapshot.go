package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// snapshotFormat is the version of a snapshot's directory, which holds the files below.
const snapshotFormat = 1

const (
	// diskFile is an ext4 file system: the overlay's upper layer. It is all that Salvage writes.
	diskFile = "disk"
	// memoryFile is all of the guest's memory, in order.
	memoryFile = "memory"
	// stateFile is the CPUs and devices, in the monitor's own format.
	stateFile    = "state"
	manifestFile = "manifest.json"
	// workingSetFile is a hint, which may be missing.
	workingSetFile = "working-set"
)

// sumsFile, in a machine's directory, is [SaveTarget.Sums] between snapshots.
const sumsFile = "memory.sums"

// manifest says what a snapshot's memory needs.
type manifest struct {
	Stamp     sandbox.Stamp     `json:"stamp"`
	Resources sandbox.Resources `json:"resources"`
	Root      string            `json:"root"`
	// Host is the version of the monitor and of the host's kernel.
	Host string `json:"host"`
}

var validBuild = regexp.MustCompile(`^[0-9a-f]+$`)

func (d *Driver) checkRestorable(spec driver.Spec) (from manifest, err error) {
	incompatible := func(format string, args ...any) (manifest, error) {
		return manifest{}, fmt.Errorf("%w: %s", driver.ErrIncompatible, fmt.Sprintf(format, args...))
	}
	data, err := os.ReadFile(filepath.Join(spec.From, manifestFile))
	if errors.Is(err, fs.ErrNotExist) && exists(spec.From) {
		return incompatible("it holds no microVM's memory")
	}
	if err == nil {
		err = json.Unmarshal(data, &from)
	}
	if err != nil {
		return manifest{}, fmt.Errorf("read the snapshot's manifest: %w", err)
	}
	switch stamp, here := from.Stamp, d.info.Stamp; {
	case stamp.Runtime != here.Runtime || stamp.Format != here.Format:
		return incompatible("it is in format %d of %s", stamp.Format, stamp.Runtime)
	case stamp.CPU != here.CPU:
		return incompatible("it was taken on the processor %s, and this is %s", stamp.CPU, here.CPU)
	case !validBuild.MatchString(stamp.Build) || !exists(filepath.Join(d.builds, stamp.Build)):
		return incompatible("this host does not have its build %q", stamp.Build)
	case from.Resources != spec.Resources || from.Root != spec.Root.Digest:
		return incompatible("it was taken with the size %+v and the root %s", from.Resources, from.Root)
	}
	memory, err := os.Stat(filepath.Join(spec.From, memoryFile))
	if err != nil {
		return manifest{}, err
	}
	if memory.Size() != int64(spec.Resources.MemoryMiB)<<20 {
		return manifest{}, fmt.Errorf("the snapshot's memory has %d bytes, not %d MiB", memory.Size(), spec.Resources.MemoryMiB)
	}
	return from, checkDisk(filepath.Join(spec.From, diskFile), spec.Resources)
}

// checkDisk fails with [driver.ErrNoDisk] unless path is a whole disk of the given size.
func checkDisk(path string, size sandbox.Resources) error {
	disk, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return driver.ErrNoDisk
	}
	if err == nil && disk.Size() != int64(size.DiskMiB)<<20 {
		return fmt.Errorf("%w: the disk has %d bytes, not %d MiB", driver.ErrNoDisk, disk.Size(), size.DiskMiB)
	}
	return err
}

// Snapshot clones the memory that the machine's changes are relative to, and
// has the monitor write those changes into the clone.
func (m *machine) Snapshot(ctx context.Context, dir string) (_ driver.Snapshot, err error) {
	defer func() {
		if err != nil {
			for _, name := range []string{diskFile, memoryFile, stateFile, manifestFile} {
				_ = os.Remove(filepath.Join(dir, name))
			}
		}
	}()
	to := SaveTarget{State: filepath.Join(dir, stateFile), Memory: filepath.Join(dir, memoryFile)}
	chained := m.driver.traits.DiffsFromLastSave
	to.Full = chained && !exists(m.file(memoryFile))
	if to.Full {
		err = hostfile.CreateSparse(to.Memory, int64(m.vm.Resources.MemoryMiB)<<20)
	} else {
		err = reflink.Clone(m.file(memoryFile), to.Memory)
	}
	if err == nil {
		err = hostfile.CreateSparse(to.State, 0)
	}
	if err == nil {
		err = m.writeManifest(dir)
	}
	if err == nil {
		to.Sums, err = m.takeSums()
	}
	if err == nil && chained && !to.Full {
		// From here on, a failure or a crash loses the monitor's log of
		// changes. With its base gone, the next snapshot is a full one.
		err = os.Remove(m.file(memoryFile))
	}
	if err != nil {
		return driver.Snapshot{}, err
	}

	writeBack(m.file(diskFile))
	var stall time.Duration
	err = m.withRoomToSave(func() (err error) {
		stall, err = m.save(ctx, to, filepath.Join(dir, diskFile))
		return err
	})
	if err == nil {
		err = errors.Join(os.Chmod(to.Memory, 0o444), os.Chmod(to.State, 0o444))
	}
	if err != nil {
		return driver.Snapshot{}, fmt.Errorf("snapshot: %w", err)
	}
	m.rebase(to)
	m.recordWorkingSet(filepath.Join(dir, workingSetFile))
	return driver.Snapshot{Stamp: m.handle.Stamp, Stall: stall}, nil
}

// rebase makes the memory just saved what the next snapshot's changes are relative to.
// Each step is atomic, and if one fails, the next snapshot only writes more.
func (m *machine) rebase(saved SaveTarget) {
	next := m.file(memoryFile + ".new")
	_ = os.Remove(next)
	if os.Link(saved.Memory, next) == nil && os.Rename(next, m.file(memoryFile)) == nil {
		_ = os.Rename(saved.Sums, m.file(sumsFile))
	}
}

// takeSums moves the sums to where a save changes them, so that one which fails leaves none.
func (m *machine) takeSums() (path string, err error) {
	path = m.file(sumsFile + ".new")
	if err = os.Rename(m.file(sumsFile), path); errors.Is(err, fs.ErrNotExist) {
		err = hostfs.RemoveAll(path)
	}
	return path, err
}

func (m *machine) writeManifest(dir string) error {
	data, err := json.Marshal(manifest{Stamp: m.handle.Stamp, Resources: m.handle.Resources, Root: m.handle.Root, Host: m.driver.host})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, manifestFile), data, 0o600)
}

// save is the part of a snapshot for which the guest stands still.
func (m *machine) save(ctx context.Context, to SaveTarget, disk string) (stall time.Duration, err error) {
	began := time.Now()
	err = m.inOrder(ctx, func(ctx context.Context) error { return m.pause(ctx, savingFile) })
	if err == nil {
		err = m.control(ctx, saveTimeout, func(ctx context.Context, vm *VM) error { return m.driver.monitor.Save(ctx, vm, to) })
	}
	if err == nil {
		err = reflink.Clone(m.file(diskFile), disk)
	}
	err = errors.Join(err, m.Thaw(ctx))
	return time.Since(began), err
}

// writeBack does now, while the guest runs, the writing that a pause would wait for.
func writeBack(path string) {
	if f, err := os.Open(path); err == nil {
		_ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER)
		_ = f.Close()
	}
}

// Salvage ends a monitor that still lives, as a hung guest's does, so that the disk stands still.
func (m *machine) Salvage(ctx context.Context, dir string) error {
	m.destroyed.Store(true)
	if err := m.group.Kill(ctx); err != nil {
		return err
	}
	if err := checkDisk(m.file(diskFile), m.handle.Resources); err != nil {
		return err
	}
	return reflink.Clone(m.file(diskFile), filepath.Join(dir, diskFile))
}
