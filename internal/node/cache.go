package node

import (
	"context"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
)

// snapshotCache keeps recent snapshots unpacked, as a driver restores them.
// All that it holds is in the store too.
type snapshotCache struct {
	limit    int64
	fetching keyed.Mutex

	mu sync.Mutex
	// entries has the least recently used first.
	entries []*cacheEntry
}

type cacheEntry struct {
	object, dir string
	bytes       int64
	users       int
}

// add takes dir over, by moving it.
func (c *snapshotCache) add(object, dir string) {
	if entry, err := c.insert(object, dir); err == nil {
		c.put(entry)
	}
}

// insert returns the new entry with one user.
func (c *snapshotCache) insert(object, dir string) (*cacheEntry, error) {
	entry := &cacheEntry{object: object, dir: dir + ".cached", users: 1}
	entry.bytes = dirBytes(dir)
	if err := os.Rename(dir, entry.dir); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = append(c.entries, entry)
	return entry, nil
}

// get returns an object's entry. If there is none, fetch unpacks the object into
// a directory in d's storage. The caller calls put.
func (c *snapshotCache) get(ctx context.Context, d *runtimeDriver, object string, fetch func(dir string) error) (*cacheEntry, error) {
	unlock, err := c.fetching.Lock(ctx, object)
	if err != nil {
		return nil, err
	}
	defer unlock()
	c.mu.Lock()
	if at := slices.IndexFunc(c.entries, func(e *cacheEntry) bool { return e.object == object }); at >= 0 {
		defer c.mu.Unlock()
		entry := c.entries[at]
		entry.users++
		c.entries = append(slices.Delete(c.entries, at, at+1), entry)
		return entry, nil
	}
	c.mu.Unlock()

	dir, err := d.newWorkDir()
	if err != nil {
		return nil, err
	}
	defer hostfs.RemoveAll(dir)
	if err := fetch(dir); err != nil {
		return nil, err
	}
	return c.insert(object, dir)
}

// put ends one use of entry, and brings the cache within its limit.
func (c *snapshotCache) put(entry *cacheEntry) {
	c.mu.Lock()
	entry.users--
	excess := -c.limit
	for _, e := range c.entries {
		excess += e.bytes
	}
	c.mu.Unlock()
	c.drop(func(e *cacheEntry) bool {
		over := excess > 0
		excess -= e.bytes
		return over
	})
}

// drop removes the unused entries that unwanted picks, asking about the oldest first.
func (c *snapshotCache) drop(unwanted func(*cacheEntry) bool) {
	var dirs []string
	c.mu.Lock()
	c.entries = slices.DeleteFunc(c.entries, func(e *cacheEntry) bool {
		if e.users > 0 || !unwanted(e) {
			return false
		}
		dirs = append(dirs, e.dir)
		return true
	})
	c.mu.Unlock()
	for _, dir := range dirs {
		_ = hostfs.RemoveAll(dir) // The work directory is emptied at the next start.
	}
}

// dirBytes returns the room on disk that the files directly in dir take.
func dirBytes(dir string) (total int64) {
	files, _ := os.ReadDir(dir) // What can't be read takes none.
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return total
}
