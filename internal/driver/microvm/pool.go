package microvm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

// pool is the directory that holds disks and snapshots.
type pool string

func (p pool) machines() string  { return filepath.Join(string(p), "machines") }
func (p pool) snapshots() string { return filepath.Join(string(p), "snapshots") }

// ownPool is in the driver's directory. Release f4e83df made its image, and nothing later does.
func ownPool(dir string) *diskpool.Pool {
	return &diskpool.Pool{Dir: filepath.Join(dir, "pool"), Image: filepath.Join(dir, "pool.btrfs")}
}

// openPool returns the host's pool, unless there is none or the driver's own has an image or machines.
func openPool(ctx context.Context, dir, hostPool string) (pool, error) {
	own := ownPool(dir)
	p := pool(own.Dir)
	if own.Exists() {
		if err := own.Mount(ctx, "discard=async"); err != nil {
			return "", fmt.Errorf("mount the disk pool %s: %w", own.Image, err)
		}
	} else if machines, _ := names(p.machines()); hostPool != "" && len(machines) == 0 {
		if err := hostfs.RemoveAll(own.Dir); err != nil {
			return "", err
		}
		p = pool(hostPool)
	}
	return p, errors.Join(os.MkdirAll(p.machines(), 0o700), os.MkdirAll(p.snapshots(), 0o700))
}

// Teardown unmounts what the driver mounted in its directory, so that the
// directory can be removed. Machines that still run are not ended. It may be repeated.
func Teardown(dir string) error { return ownPool(dir).Detach() }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
