// Package diskpool gives a host whose file system can't clone files one that can: XFS in a sparse file.
package diskpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

const (
	// MinBytes is the least free space that a pool is made in.
	MinBytes = 1 << 30
	// recordFile is in the pool.
	recordFile    = "pool.json"
	recordVersion = 1
	// releaseStep is the least that is worth giving back to the host at once.
	releaseStep = 16 << 20
)

type record struct {
	Version int `json:"version"`
	// Overhead is by how much the pool's used bytes exceed its file's while nothing waits to be written or freed.
	Overhead int64 `json:"overhead"`
}

// Pool is a file system in the file Image, mounted on Dir.
type Pool struct {
	Dir, Image string
	overhead   int64
}

// In returns the pool of a directory, which may not exist.
func In(dir string) *Pool {
	return &Pool{Dir: filepath.Join(dir, "pool"), Image: filepath.Join(dir, "pool.xfs")}
}

// Exists reports whether the pool has been made.
func (p *Pool) Exists() bool {
	_, err := os.Lstat(p.Image)
	return !errors.Is(err, fs.ErrNotExist)
}

// Create makes the pool, of four fifths of the free space if size is zero. That shows that this host can mount it.
func (p *Pool) Create(ctx context.Context, size int64) error {
	var host unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(p.Image), &host); err != nil {
		return err
	}
	free := int64(host.Bavail) * host.Bsize
	if free < MinBytes {
		return fmt.Errorf("the disk has less than %d GiB free", MinBytes>>30)
	}
	if size == 0 {
		size = (free / 5 * 4) &^ (1<<20 - 1)
	}
	draft := &Pool{Dir: p.Dir, Image: p.Image + ".new"}
	defer os.Remove(draft.Image)
	// A crash may have left a draft mounted.
	if err := errors.Join(draft.Detach(), os.WriteFile(draft.Image, nil, 0o600), os.Truncate(draft.Image, size)); err != nil {
		return err
	}
	if err := format(ctx, draft.Image); err != nil {
		return err
	}
	if err := draft.Mount(ctx, "discard"); err != nil {
		return err
	}
	err := draft.setOverhead(draft.Unwritten())
	if err == nil {
		err = durable.Rename(draft.Image, p.Image)
	}
	if err != nil {
		return errors.Join(err, draft.Detach())
	}
	return nil
}

// format makes a file system that Linux 5.10 can mount. It has no reverse map, which would slow
// clones. Its log is all that takes room from the start.
func format(ctx context.Context, image string) error {
	args := []string{"-q", "-K", "-mreflink=1,rmapbt=0", "-lsize=64m", image}
	// An mkfs that refuses this option is too old to have the feature.
	if hostcmd.Run(ctx, "mkfs.xfs", append([]string{"-inrext64=0"}, args...)...) == nil {
		return nil
	}
	return hostcmd.Run(ctx, "mkfs.xfs", args...)
}

// Open mounts a pool that has been made, and grows it to size if it is smaller.
func (p *Pool) Open(ctx context.Context, size int64) error {
	if err := p.Mount(ctx, "discard"); err != nil {
		return err
	}
	var r record
	data, err := os.ReadFile(filepath.Join(p.Dir, recordFile))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && r.Version != recordVersion {
		err = fmt.Errorf("it has version %d, which this brig does not know", r.Version)
	}
	if err != nil {
		return err
	}
	p.overhead = r.Overhead
	if info, err := os.Stat(p.Image); err != nil || info.Size() >= size {
		return err
	}
	return p.grow(ctx, size)
}

func (p *Pool) grow(ctx context.Context, size int64) error {
	before := p.Unwritten()
	if err := os.Truncate(p.Image, size); err != nil {
		return err
	}
	if err := p.setDevice(unix.LOOP_SET_CAPACITY, 0); err != nil {
		return err
	}
	if err := hostcmd.Run(ctx, "xfs_growfs", "-d", p.Dir); err != nil {
		return err
	}
	return p.setOverhead(p.overhead + p.Unwritten() - before)
}

func (p *Pool) setOverhead(bytes int64) error {
	p.overhead = bytes
	data, _ := json.Marshal(record{recordVersion, bytes}) // Numbers always encode.
	return durable.WriteFile(filepath.Join(p.Dir, recordFile), data, 0o600)
}

// Mount mounts an image of any file system, with that one's option for discards, unless it is mounted.
func (p *Pool) Mount(ctx context.Context, discard string) error {
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return err
	}
	if mounted, err := mountinfo.Mounted(p.Dir); mounted || err != nil {
		return err
	}
	// mount(8) reuses the loop device of a file that has one, as it does while machines use the pool.
	if err := hostcmd.Mount(ctx, "-o", "loop,nodev,nosuid,noatime,"+discard, p.Image, p.Dir); err != nil {
		return err
	}
	_ = p.setDevice(unix.LOOP_SET_DIRECT_IO, 1) // Where the host's file system refuses, blocks are cached twice.
	return os.Chmod(p.Dir, 0o700)
}

func (p *Pool) setDevice(request uint, value int) error {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(p.Dir))
	if err != nil || len(mounts) == 0 {
		return errors.Join(fmt.Errorf("%s is not mounted", p.Dir), err)
	}
	device, err := os.Open(mounts[0].Source)
	if err != nil {
		return err
	}
	defer device.Close()
	return os.NewSyscallError("set the loop device", unix.IoctlSetInt(int(device.Fd()), request, value))
}

// Close unmounts the pool, unless machines still use it.
func (p *Pool) Close() error { return p.unmount(0) }

// Detach unmounts the pool whoever uses it, so that its directory can be removed. It may be repeated.
func (p *Pool) Detach() error { return p.unmount(unix.MNT_DETACH) }

func (p *Pool) unmount(flags int) error {
	if !p.Exists() {
		return nil
	}
	err := unix.Unmount(p.Dir, flags)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBUSY) {
		return nil
	}
	return os.NewSyscallError("unmount the disk pool", err)
}

// Unwritten returns about how much of the host's disk the pool has promised and not yet
// taken. It is negative while the pool has freed more than it has given back.
func (p *Pool) Unwritten() int64 {
	var inside unix.Statfs_t
	var image unix.Stat_t
	if unix.Statfs(p.Dir, &inside) != nil || unix.Stat(p.Image, &image) != nil {
		return 0
	}
	return int64(inside.Blocks-inside.Bfree)*inside.Bsize - p.overhead - image.Blocks*512
}

// Release gives back what the pool has freed, which would otherwise take up to half a minute.
func (p *Pool) Release(ctx context.Context) {
	const settle = 20 * time.Millisecond
	path := filepath.Join(p.Dir, recordFile)
	for before := int64(0); ctx.Err() == nil; time.Sleep(settle) {
		now := p.Unwritten()
		if now > -releaseStep || now == before {
			return
		}
		before = now
		// Freed blocks are discarded once the log has them, and a synced change of any file writes the log.
		if os.Chmod(path, 0o600) != nil || durable.Sync(path) != nil {
			return
		}
	}
}

// LostWrites returns the error with which the kernel has failed to write back part of a file, as
// it does when the disk beneath a pool is full. Each error is told once to each descriptor that
// was open at the time, or else to the first that asks.
func LostWrites(f *os.File) error {
	const pastTheEnd = 1 << 62 // So that nothing is waited for.
	return os.NewSyscallError("write back "+f.Name(), unix.SyncFileRange(int(f.Fd()), pastTheEnd, 1, unix.SYNC_FILE_RANGE_WAIT_BEFORE))
}
