package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// snapshotFormat is the version of a snapshot's directory, and of the way that its build is started.
// A build of packedFormat writes pagesFile, and a later one has diskFile cloned. From assignedFormat on, a sentry
// starts before it is told of its guest. Any can boot from its own and earlier formats.
const (
	snapshotFormat = 3
	assignedFormat = 3
	packedFormat   = 1
)

// A snapshot keeps the writable layer apart from the kernel and its memory, so
// that it can be booted alone. Each list is in the order that the sentry expects.
var (
	memoryFiles = []string{"kernel.state", "memory.index", "memory.pages"}
	treeFiles   = []string{"disk.manifest", treeFile, "disk.index"}
)

const (
	treeFile = "disk.tree"
	// pagesFile follows treeFiles. It has the disk's pages, one after another.
	pagesFile = "disk.pages"
	diskFile  = "disk"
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
	taken := driver.Snapshot{Stamp: m.handle.Manifest.Stamp}
	if taken.Stamp.Format == packedFormat {
		taken.Stall, err = m.checkpointPacked(ctx, dir)
	} else {
		taken.Stall, err = m.checkpointCloned(ctx, dir)
	}
	if err != nil {
		return driver.Snapshot{}, err
	}
	record, err := json.Marshal(m.handle.Manifest)
	if err != nil {
		return driver.Snapshot{}, err
	}
	return taken, os.WriteFile(filepath.Join(dir, manifestFile), record, 0o600)
}

func (m *machine) checkpointPacked(ctx context.Context, dir string) (stall time.Duration, err error) {
	pages, err := os.OpenFile(filepath.Join(dir, pagesFile), newFile, 0o600)
	if err != nil {
		return 0, err
	}
	return m.checkpoint(ctx, dir, pages)
}

func (m *machine) checkpointCloned(ctx context.Context, dir string) (stall time.Duration, err error) {
	disk, err := m.openDisk()
	if err != nil {
		return 0, err
	}
	defer disk.Close()
	if m.driver.clones {
		// A clone waits for what is not yet written, which is better done while the guest runs.
		err := unix.SyncFileRange(int(disk.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER)
		if err := m.checkWritten(err); err != nil {
			return 0, err
		}
	}
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return 0, err
	}
	serving, stop := context.WithCancel(ctx)
	cloned := make(chan error)
	go func() { cloned <- m.serveClone(serving, ours, disk, filepath.Join(dir, diskFile)) }()
	stall, err = m.checkpoint(ctx, dir, theirs)
	stop()
	// A sentry that is refused its clone fails too, but does not know why.
	if cloneErr := <-cloned; cloneErr != nil && (err == nil || !errors.Is(cloneErr, errNotAsked)) {
		err = errors.Join(cloneErr, err)
	}
	return stall, err
}

const newFile = os.O_RDWR | os.O_CREATE | os.O_EXCL

// checkpoint has the sentry write its files in dir, and its disk to pages, which it closes.
func (m *machine) checkpoint(ctx context.Context, dir string, pages *os.File) (stall time.Duration, err error) {
	defer pages.Close()
	files, err := openAll(dir, slices.Concat(memoryFiles, treeFiles), newFile)
	if err != nil {
		return 0, err
	}
	defer closeAll(files)
	began := time.Now()
	err = m.call(ctx, "Checkpoint", map[string]any{
		"Resume":                              true,
		"metadata":                            map[string]string{"compression": "none"},
		"have_pages_file":                     true,
		"app_mf_exclude_committed_zero_pages": true,
		"split_fs_checkpoint_paths":           []any{map[string]any{"prefix": "disk", "paths": []any{map[string]string{"path": "/"}}}},
	}, append(files, pages)...)
	return time.Since(began), err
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
	pages, statErr := from.tree[len(from.tree)-1].Stat()
	if statErr == nil && syscall.Statfs(m.driver.pool, &room) == nil && int64(room.Bavail)*room.Bsize < pages.Size() {
		return fmt.Errorf("%w: %w", syscall.ENOSPC, err)
	}
	return fmt.Errorf("%w: %w", driver.ErrDied, err)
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
