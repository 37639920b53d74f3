package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// snapshotFormat is the version of a snapshot's directory, and of the way that its build is started.
const snapshotFormat = 1

// A snapshot keeps the writable layer apart from the kernel and its memory, so
// that it can be booted alone. Each list is in the order that the sentry expects.
var (
	memoryFiles = []string{"kernel.state", "memory.index", "memory.pages"}
	diskFiles   = []string{"disk.manifest", "disk.tree", "disk.index", "disk.pages"}
)

// manifestFile is written last.
const manifestFile = "snapshot.json"

// manifest says what a machine's snapshots need in order to be restored.
type manifest struct {
	Stamp     sandbox.Stamp     `json:"stamp"`
	Root      string            `json:"root"`
	Resources sandbox.Resources `json:"resources"`
}

func (m *machine) Snapshot(ctx context.Context, dir string) (driver.Snapshot, error) {
	if frozen, err := m.group.Frozen(); err != nil {
		return driver.Snapshot{}, err
	} else if frozen {
		return driver.Snapshot{}, errors.New("a frozen machine can't write a snapshot")
	}
	// Encoding the kernel's state triples the sentry's heap, which must not get it killed.
	// The heap is slow to shrink, so the room stays until the next snapshot measures again.
	heap, err := m.group.AnonymousBytes()
	if err == nil {
		err = m.group.LimitMemory(hostLimits(m.handle.Manifest.Resources, 2*heap).MemoryBytes)
	}
	if err != nil {
		return driver.Snapshot{}, err
	}
	files, err := openAll(dir, slices.Concat(memoryFiles, diskFiles), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return driver.Snapshot{}, err
	}
	defer closeAll(files)
	began := time.Now()
	err = m.call(ctx, "Checkpoint", map[string]any{
		"Resume":                              true,
		"metadata":                            map[string]string{"compression": "none"},
		"have_pages_file":                     true,
		"app_mf_exclude_committed_zero_pages": true,
		"split_fs_checkpoint_paths":           []any{map[string]any{"prefix": "disk", "paths": []any{map[string]string{"path": "/"}}}},
	}, files...)
	if err != nil {
		return driver.Snapshot{}, err
	}
	taken := driver.Snapshot{Stamp: m.handle.Manifest.Stamp, Stall: time.Since(began)}
	record, err := json.Marshal(m.handle.Manifest)
	if err != nil {
		return driver.Snapshot{}, err
	}
	return taken, os.WriteFile(filepath.Join(dir, manifestFile), record, 0o600)
}

// restore returns once the guest runs. Its memory loads in the background, and first where it is touched.
func (m *machine) restore(ctx context.Context, from *origin) error {
	options := map[string]any{"HavePagesFile": true, "Background": true, "split_fsrestore": true}
	err := m.call(ctx, "Restore", options, from.memory...)
	if errors.Is(err, errRefused) && strings.Contains(err.Error(), "incompatible FeatureSet") {
		return fmt.Errorf("%w: %w", driver.ErrIncompatible, err)
	}
	return err
}

// awaitFiles waits until the guest's changed files are in its overlay. A sentry
// that fails to put them there runs on, but can neither read them nor take a snapshot.
func (m *machine) awaitFiles(ctx context.Context, from *origin) error {
	err := m.call(ctx, "WaitFSRestore", map[string]string{"CID": containerID})
	if !errors.Is(err, errRefused) {
		return err
	}
	// It writes them through a mapping, so it reports a full disk as an I/O error.
	var room syscall.Statfs_t
	pages, statErr := from.disk[len(from.disk)-1].Stat()
	if statErr == nil && syscall.Statfs(m.dir, &room) == nil && int64(room.Bavail)*room.Bsize < pages.Size() {
		return fmt.Errorf("%w: %w", syscall.ENOSPC, err)
	}
	return fmt.Errorf("%w: %w", driver.ErrDied, err)
}

// origin is what a machine starts from. Its files are open, so their directory may go.
type origin struct {
	stamp        sandbox.Stamp
	memory, disk []*os.File
}

func (o *origin) close() { closeAll(slices.Concat(o.memory, o.disk)) }

// loadBytes is about how much heap a sentry needs to decode the origin.
func (o *origin) loadBytes() (bytes int64) {
	const expansion = 8
	for _, f := range slices.Concat(o.memory, o.disk) {
		if info, err := f.Stat(); err == nil && !strings.HasSuffix(f.Name(), ".pages") {
			bytes += expansion * info.Size()
		}
	}
	return bytes
}

func (d *Driver) openOrigin(spec driver.Spec) (*origin, error) {
	from := &origin{stamp: d.stamp}
	if spec.From == "" {
		return from, nil
	}
	unusable := driver.ErrIncompatible
	if spec.Cold {
		unusable = driver.ErrNoDisk
	}
	record, err := os.ReadFile(filepath.Join(spec.From, manifestFile))
	if _, missing := os.Stat(spec.From); missing == nil && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: it is not a whole gVisor snapshot", unusable)
	}
	var taken manifest
	if err == nil {
		err = json.Unmarshal(record, &taken)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("read a snapshot: %w", err)
	case taken.Stamp.Runtime != Name || taken.Stamp.Format != snapshotFormat:
		return nil, fmt.Errorf("%w: it has format %d of %q", unusable, taken.Stamp.Format, taken.Stamp.Runtime)
	case taken.Root != spec.Root.Digest:
		return nil, fmt.Errorf("%w: it belongs with the root %s", unusable, taken.Root)
	}
	if !spec.Cold {
		if err := d.checkMemory(taken, spec.Resources); err != nil {
			return nil, fmt.Errorf("%w: %w", unusable, err)
		}
		from.stamp = taken.Stamp
		if from.memory, err = openAll(spec.From, memoryFiles, os.O_RDONLY); err != nil {
			return nil, err
		}
	}
	if from.disk, err = openAll(spec.From, diskFiles, os.O_RDONLY); err != nil {
		from.close()
		return nil, err
	}
	return from, nil
}

// checkMemory says why a snapshot's memory can't run here at the given size, if it can't.
func (d *Driver) checkMemory(taken manifest, size sandbox.Resources) error {
	if taken.Stamp.CPU != d.stamp.CPU {
		return fmt.Errorf("it was taken on the CPU %s, and this is %s", taken.Stamp.CPU, d.stamp.CPU)
	}
	if taken.Resources != size {
		return fmt.Errorf("it was taken at the size %+v", taken.Resources)
	}
	if _, err := os.Stat(d.buildDir(taken.Stamp.Build)); err != nil || !validID.MatchString(taken.Stamp.Build) {
		return fmt.Errorf("this host lacks its build of gVisor, %q", taken.Stamp.Build)
	}
	return nil
}

func openAll(dir string, names []string, flags int) ([]*os.File, error) {
	var files []*os.File
	for _, name := range names {
		f, err := os.OpenFile(filepath.Join(dir, name), flags, 0o600)
		if err != nil {
			closeAll(files)
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}
