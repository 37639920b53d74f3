package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/store/cache"
)

// The kinds of the node's entries in the cache.
const (
	SnapshotCacheKind = "snapshots"
	templateCacheKind = "templates"
)

// An entry of the snapshot cache is a directory named by its object. It is not durable until it has syncedFile.
const (
	filesDir   = "files"
	syncedFile = "synced"
)

// trimInterval is how often the cache is trimmed though it has not grown, since entries lose their pins and their grace.
const trimInterval = time.Minute

// snapshotCache keeps snapshots unpacked, as a driver restores them. All that it holds is in the store too.
type snapshotCache struct {
	*base
	bases    *baseSet
	fetching keyed.Mutex
}

// openSnapshotCache adds d's shelf to files, less what a crash may have spoilt.
func openSnapshotCache(files *cache.Cache, d *runtimeDriver) error {
	if err := files.Add(cache.Shelf{Dir: d.unpackedDir(), Kind: SnapshotCacheKind}); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.unpackedDir())
	for _, entry := range entries {
		path := filepath.Join(d.unpackedDir(), entry.Name())
		if _, missing := os.Stat(filepath.Join(path, syncedFile)); missing != nil || !files.Keeps(SnapshotCacheKind) {
			err = errors.Join(err, files.Remove(path))
		}
	}
	return err
}

// add takes over dir, which is in d's storage, by moving it.
func (c *snapshotCache) add(d *runtimeDriver, object, dir string) error {
	draft, err := d.newWorkDir()
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(draft)
	entry := filepath.Join(d.unpackedDir(), object)
	if err := os.Rename(dir, filepath.Join(draft, filesDir)); err != nil {
		return err
	}
	if err := os.Rename(draft, entry); err != nil {
		return err
	}
	c.config.Cache.Published(entry)
	c.tasks.spawn(func(context.Context) { c.sync(object, entry) })
	return nil
}

// sync makes an entry last, or removes it if the disk has lost some of it.
func (c *snapshotCache) sync(object, entry string) {
	err := syncFiles(filepath.Join(entry, filesDir))
	if err == nil {
		err = os.WriteFile(filepath.Join(entry, syncedFile), nil, 0o600)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		c.log.Warn("an unpacked snapshot could not be kept", "object", object, "error", errors.Join(err, c.config.Cache.Discard(entry)))
		c.bases.drop(func(_, of string) bool { return of == object })
	}
}

// get returns the directory of an object's files, which lasts until release is called.
// If there is none, fetch unpacks the object into one in d's storage.
func (c *snapshotCache) get(ctx context.Context, d *runtimeDriver, object string, fetch func(dir string) error) (dir string, release func(), err error) {
	files, entry := c.config.Cache, filepath.Join(d.unpackedDir(), object)
	unpin := files.Pin(entry)
	release = func() {
		if unpin(); !files.Keeps(SnapshotCacheKind) {
			_ = files.Remove(entry) // The next start removes it.
		}
	}
	if err := c.fill(ctx, d, object, fetch); err != nil {
		release()
		return "", nil, err
	}
	return filepath.Join(entry, filesDir), release, nil
}

func (c *snapshotCache) fill(ctx context.Context, d *runtimeDriver, object string, fetch func(dir string) error) error {
	unlock, err := c.fetching.Lock(ctx, object)
	if err != nil {
		return err
	}
	defer unlock()
	if c.config.Cache.Use(filepath.Join(d.unpackedDir(), object)) {
		return nil
	}
	dir, err := d.newWorkDir()
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(dir)
	if err := fetch(dir); err != nil {
		return err
	}
	return c.add(d, object, dir)
}

// drop removes the unused entries whose objects unwanted picks.
func (c *snapshotCache) drop(unwanted func(object string) bool) {
	// What can't be removed now goes with a later trim.
	_ = c.config.Cache.Drop(SnapshotCacheKind, func(object string, _ time.Duration) bool { return unwanted(object) })
}

// trimCache keeps the cache within its limits.
func (b *base) trimCache(ctx context.Context) {
	for sleep(ctx, time.Second) {
		if err := b.config.Cache.Trim(); err != nil {
			b.log.Error("trim the cache", "error", err)
		}
		select {
		case <-b.config.Cache.Grown():
		case <-time.After(trimInterval):
		case <-ctx.Done():
		}
	}
}

// dirBytes returns the room on disk that the files directly in dir take, shared or not.
func dirBytes(dir string) (total int64) {
	files, _ := os.ReadDir(dir) // What can't be read takes none.
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return total
}
