package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/store/cache"
)

// costOfCopying says what a host loses that can't clone files.
const costOfCopying = "each checkpoint, rollback and fork copies all of a sandbox's files, and each image takes its whole size"

// inPool returns the path of a folder of the disk pool, or "" if there is no pool.
func (c *Config) inPool(name string) string {
	if pool := diskpool.In(c.DataDir); pool.Exists() {
		return filepath.Join(pool.Dir, name)
	}
	return ""
}

// openPool mounts the disk pool, which it first makes if the data directory can't clone files.
func (h *host) openPool(ctx context.Context, progress io.Writer) error {
	c := h.config
	if c.DiskPoolGiB < 0 || c.DiskPoolGiB > 1<<20 {
		return c.invalid("disk-pool-gib", "must be from 0 to 1048576")
	}
	pool, size := diskpool.In(c.DataDir), int64(c.DiskPoolGiB)<<30
	if !pool.Exists() {
		if !c.DiskPool || reflink.Supported(c.DataDir) {
			return nil
		}
		if err := pool.Create(ctx, size); err != nil {
			fmt.Fprintf(progress, "The data directory can't clone files, and a disk pool can't be made (%v). So %s.\n", err, costOfCopying)
			return context.Cause(ctx)
		}
	}
	h.add(pool.Close)
	if err := pool.Open(ctx, size); err != nil {
		return fmt.Errorf("open the disk pool %s: %w", pool.Image, err)
	}
	h.pool = pool
	return nil
}

// newCache returns the cache of what can be made again.
func (c *Config) newCache() (*cache.Cache, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(c.DataDir, &disk)
	kinds := map[string]int64{}
	if c.SnapshotCache != nil {
		kinds[node.SnapshotCacheKind] = int64(*c.SnapshotCache)
	}
	return cache.New(cmp.Or(int64(c.CacheSize), int64(disk.Blocks)*disk.Bsize/4), kinds), err
}

// checkCloning says whether files are cloned or copied, or will be.
func (c *Config) checkCloning() driver.Check {
	dir, disk, _ := c.dataFileSystem() // checkDataDir reports a failure.
	check := driver.Check{Name: "cloning", Fix: "Put the data directory on XFS or btrfs"}
	copied := func(why, orElse string) {
		check.Detail, check.Fix = why+", so "+costOfCopying, check.Fix+", or "+orElse+"."
	}
	_, noMkfs := hostcmd.LookPath("mkfs.xfs")
	_, noLoop := os.Stat("/dev/loop-control")
	switch pool := diskpool.In(c.DataDir); {
	case os.Geteuid() != 0:
		check.Detail, check.Fix = "only root can tell", "Run as root."
	case pool.Exists():
		check.OK, check.Detail = true, "in the disk pool "+pool.Image
	case reflink.Supported(dir):
		check.OK, check.Detail = true, "by the data directory's file system"
	case !c.DiskPool:
		copied("the disk pool is turned off", "leave out --disk-pool=false")
	case noMkfs != nil:
		copied("mkfs.xfs, which makes the disk pool, is not installed", "run `apt-get install xfsprogs` and restart brig")
	case noLoop != nil:
		copied("the host has no loop devices for a disk pool", "run `modprobe loop` and restart brig")
	case int64(disk.Bavail)*disk.Bsize < diskpool.MinBytes:
		copied("the disk has too little room for a disk pool", "free 1 GiB and restart brig")
	case c.isDataDir():
		copied("no disk pool has been made", "restart brig, which makes one or says why it can't")
	default:
		check.OK, check.Detail = true, "`brig setup` will make a disk pool"
	}
	return check
}
