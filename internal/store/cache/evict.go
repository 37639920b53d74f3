package cache

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

// Trim removes what is past its age, and then the least recently used entries until the cache is
// within its limits. Those that are pinned or in their grace stay, even if it is not.
func (c *Cache) Trim() error {
	err := c.evict(c.derived(""), func(e entry) bool { return e.shelf.MaxAge > 0 && e.idle() > e.shelf.MaxAge }, 0)
	pastGrace := func(e entry) bool { return e.idle() >= e.shelf.Grace }
	for kind, limit := range c.kindLimits {
		err = errors.Join(err, c.evict(c.derived(kind), pastGrace, limit))
	}
	return errors.Join(err, c.evict(c.derived(""), pastGrace, c.limit))
}

// Drop removes the entries of a kind, or of any if it is empty, that are not pinned and that unwanted picks, whatever their grace.
func (c *Cache) Drop(kind string, unwanted func(name string, idle time.Duration) bool) error {
	return c.evict(c.derived(kind), func(e entry) bool { return unwanted(e.of.Name(), e.idle()) }, -1)
}

func (e entry) idle() time.Duration { return time.Since(e.of.ModTime()) }

// derived lists the entries of a kind, or of all kinds, that can be made again.
func (c *Cache) derived(kind string) []entry {
	return slices.DeleteFunc(c.list(), func(e entry) bool { return e.role == Foreign || kind != "" && e.shelf.Kind != kind })
}

// evict removes as few of the entries that may go, the oldest first, as brings them all within limit.
func (c *Cache) evict(entries []entry, mayGo func(entry) bool, limit int64) (err error) {
	var candidates, fixed []entry
	c.mu.Lock()
	for _, e := range entries {
		if c.pins[e.path] == 0 && mayGo(e) {
			candidates = append(candidates, e)
		} else {
			fixed = append(fixed, e)
		}
	}
	c.mu.Unlock()
	if len(candidates) == 0 || usageOf(entries).Bytes() <= limit {
		return nil
	}
	split := func(count int) (gone, kept []entry) {
		kept = slices.Concat(fixed, candidates[count:])
		used := usageOf(kept)
		for _, e := range candidates[:count] {
			if e.role == Source && e.usage.Overlaps(used) {
				kept = append(kept, e)
			} else {
				gone = append(gone, e)
			}
		}
		return gone, kept
	}
	gone, _ := split(sort.Search(len(candidates), func(count int) bool {
		_, kept := split(count)
		return usageOf(kept).Bytes() <= limit
	}))
	for _, e := range gone {
		err = errors.Join(err, c.remove(e.path, func(now fs.FileInfo) bool { return c.pins[e.path] == 0 && now.ModTime().Equal(e.of.ModTime()) }))
	}
	return err
}

// Remove removes an entry, unless it is pinned.
func (c *Cache) Remove(path string) error {
	return c.remove(path, func(fs.FileInfo) bool { return c.pins[path] == 0 })
}

// Discard removes an entry that is spoilt, even from under its users.
func (c *Cache) Discard(path string) error {
	return c.remove(path, func(fs.FileInfo) bool { return true })
}

// remove asks mayGo with c.mu held.
func (c *Cache) remove(path string, mayGo func(fs.FileInfo) bool) error {
	// A crash must not leave half an entry under its name.
	trash := filepath.Join(filepath.Dir(path), durable.TempPrefix+rand.Text())
	c.mu.Lock()
	info, err := os.Lstat(path)
	if err == nil && mayGo(info) {
		err = os.Rename(path, trash)
	}
	c.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(err, hostfs.RemoveAll(trash))
}
