package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

// pool is the directory that holds disks and snapshots. Where the file system
// has no reflinks, it is the mount point of a btrfs file system in a file.
type pool struct {
	dir, image string
}

func poolIn(driverDir string) pool {
	return pool{dir: filepath.Join(driverDir, "pool"), image: filepath.Join(driverDir, "pool.btrfs")}
}

func (p pool) machines() string  { return filepath.Join(p.dir, "machines") }
func (p pool) snapshots() string { return filepath.Join(p.dir, "snapshots") }

// prepare decides what kind the pool is. A pool that has been used keeps its kind.
func (p pool) prepare(ctx context.Context, sizeGiB int, progress io.Writer) error {
	if exists(p.image) || exists(p.machines()) {
		return nil
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	if !hostfile.CanReflink(p.dir) {
		err := p.makeImage(ctx, sizeGiB)
		if err == nil || ctx.Err() != nil {
			return err
		}
		fmt.Fprintf(progress, "The file system has no reflinks, and a btrfs pool can't be made (%v).\n"+
			"Disks will be copied sparsely, which makes creates and snapshots slower.\n", err)
	}
	return os.Mkdir(p.machines(), 0o700)
}

// makeImage leaves the pool mounted, which shows that this host can mount it.
func (p pool) makeImage(ctx context.Context, sizeGiB int) error {
	size := int64(sizeGiB) << 30
	if size == 0 {
		// The file is sparse, and btrfs turns read-only if it can't grow into its size.
		var host unix.Statfs_t
		if err := unix.Statfs(p.dir, &host); err != nil {
			return err
		}
		size = (int64(host.Bavail) * host.Bsize / 5 * 4) &^ (1<<20 - 1)
	}
	draft := pool{dir: p.dir, image: p.image + ".new"}
	defer os.Remove(draft.image)
	_ = os.Remove(draft.image)
	if err := hostfile.CreateSparse(draft.image, size); err != nil {
		return err
	}
	if err := hostcmd.Run(ctx, "mkfs.btrfs", "--quiet", "--metadata", "single", draft.image); err != nil {
		return err
	}
	if err := draft.mount(ctx); err != nil {
		return err
	}
	if err := durable.Rename(draft.image, p.image); err != nil {
		return errors.Join(err, unix.Unmount(p.dir, unix.MNT_DETACH))
	}
	return nil
}

// open makes the pool ready for use.
func (p pool) open(ctx context.Context) error {
	if exists(p.image) {
		if err := p.mount(ctx); err != nil {
			return fmt.Errorf("mount the disk pool %s: %w", p.image, err)
		}
	}
	if err := os.MkdirAll(p.machines(), 0o700); err != nil {
		return err
	}
	return os.MkdirAll(p.snapshots(), 0o700)
}

func (p pool) mount(ctx context.Context) error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	if mounted, err := mountinfo.Mounted(p.dir); mounted || err != nil {
		return err
	}
	// mount(8) reuses the loop device of a file that has one, as the pool does
	// when machines have outlived a server with its own mount namespace.
	if err := hostcmd.Mount(ctx, "-t", "btrfs", "-o", "loop,nodev,nosuid,noatime,discard=async", p.image, p.dir); err != nil {
		return err
	}
	p.bypassHostCache()
	return os.Chmod(p.dir, 0o700)
}

// bypassHostCache keeps the pool's blocks from being cached twice, where the
// file system beneath allows direct I/O.
func (p pool) bypassHostCache() {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(p.dir))
	if err != nil || len(mounts) == 0 {
		return
	}
	if device, err := os.Open(mounts[0].Source); err == nil {
		_ = unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_DIRECT_IO, 1)
		_ = device.Close()
	}
}

// Teardown unmounts what the driver mounted in its directory, so that the
// directory can be removed. Machines that still run are not ended. It may be repeated.
func Teardown(dir string) error {
	p := poolIn(dir)
	if !exists(p.image) {
		return nil
	}
	err := unix.Unmount(p.dir, unix.MNT_DETACH)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return os.NewSyscallError("unmount the disk pool", err)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
