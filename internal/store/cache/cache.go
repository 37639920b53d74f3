// Package cache bounds the files that a host can make again: roots, unpacked snapshots and
// templates' snapshots. Their owners publish them in directories, by renaming, and never change
// their content. An entry's modification time is its last use.
package cache

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

// NoLimit is the limit of what has none.
const NoLimit = math.MaxInt64

// Shelf is a directory whose files and directories are entries.
type Shelf struct {
	Dir string
	// Kind groups shelves, for their sizes and limits.
	Kind string
	// Grace is how long an entry stays after a use, and MaxAge, unless it is zero, how long it stays unused.
	Grace, MaxAge time.Duration
	// Role, if set, is asked about each name.
	Role func(name string) Role
}

// Role says when an entry may go.
type Role int

// The roles of entries.
const (
	// Derived goes when it has been unused for longest.
	Derived Role = iota
	// Source is Derived, but stays while an entry that stays shares its blocks.
	Source
	// Foreign can't be made again. It stays, and counts against no limit.
	Foreign
)

// Cache is safe for concurrent use.
type Cache struct {
	limit      int64
	kindLimits map[string]int64
	grown      chan struct{}

	// measuring guards usages.
	measuring sync.Mutex
	usages    map[string]measurement

	mu      sync.Mutex
	shelves map[string]Shelf
	pins    map[string]int
}

type measurement struct {
	of    fs.FileInfo
	usage reflink.Usage
}

type entry struct {
	measurement
	path  string
	shelf Shelf
	role  Role
}

// New returns a cache of limit bytes, of which some kinds may have only less.
func New(limit int64, kindLimits map[string]int64) *Cache {
	return &Cache{limit: limit, kindLimits: kindLimits, grown: make(chan struct{}, 1), shelves: map[string]Shelf{}, pins: map[string]int{}}
}

// Add makes a shelf's directory if need be, and removes what a crash left half-made in it.
func (c *Cache) Add(shelf Shelf) error {
	if err := os.MkdirAll(shelf.Dir, 0o700); err != nil {
		return err
	}
	leftovers, err := os.ReadDir(shelf.Dir)
	for _, leftover := range leftovers {
		if strings.HasPrefix(leftover.Name(), durable.TempPrefix) {
			err = errors.Join(err, hostfs.RemoveAll(filepath.Join(shelf.Dir, leftover.Name())))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shelves[shelf.Dir] = shelf
	return err
}

// Keeps reports whether entries of a kind are kept at all.
func (c *Cache) Keeps(kind string) bool {
	limit, limited := c.kindLimits[kind]
	return limit > 0 || !limited
}

// Use reports whether an entry exists, and if so starts its grace.
func (c *Cache) Use(path string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !errors.Is(os.Chtimes(path, time.Time{}, time.Now()), fs.ErrNotExist)
}

// Pin keeps an entry, which need not exist yet, until release is called. Release may be repeated.
func (c *Cache) Pin(path string) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pins[path]++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.pins[path]--; c.pins[path] == 0 {
			delete(c.pins, path)
		}
	})
}

// Published starts the grace of a new entry, and asks for a [Cache.Trim].
func (c *Cache) Published(path string) {
	c.Use(path)
	select {
	case c.grown <- struct{}{}:
	default:
	}
}

// Grown has a value when an entry has been published since it was last read.
func (c *Cache) Grown() <-chan struct{} { return c.grown }

// list returns the entries, the least recently used first.
func (c *Cache) list() (entries []entry) {
	c.measuring.Lock()
	defer c.measuring.Unlock()
	c.mu.Lock()
	var shelves []Shelf
	for _, shelf := range c.shelves {
		shelves = append(shelves, shelf)
	}
	c.mu.Unlock()
	usages := map[string]measurement{}
	for _, shelf := range shelves {
		names, _ := os.ReadDir(shelf.Dir) // What can't be read can't be removed either.
		for _, name := range names {
			info, err := name.Info()
			if err != nil || strings.HasPrefix(name.Name(), durable.TempPrefix) || info.Mode()&fs.ModeSymlink != 0 {
				continue
			}
			e := entry{path: filepath.Join(shelf.Dir, name.Name()), shelf: shelf}
			if e.measurement = c.usages[e.path]; !os.SameFile(e.of, info) {
				e.usage = reflink.Measure(e.path)
			}
			if e.of = info; shelf.Role != nil {
				e.role = shelf.Role(name.Name())
			}
			usages[e.path], entries = e.measurement, append(entries, e)
		}
	}
	c.usages = usages
	slices.SortFunc(entries, func(a, b entry) int { return a.of.ModTime().Compare(b.of.ModTime()) })
	return entries
}

// Sizes returns the room that each kind takes.
func (c *Cache) Sizes() map[string]int64 {
	kinds, sizes := map[string][]entry{}, map[string]int64{}
	for _, e := range c.list() {
		kinds[e.shelf.Kind] = append(kinds[e.shelf.Kind], e)
	}
	for kind, entries := range kinds {
		sizes[kind] = usageOf(entries).Bytes()
	}
	return sizes
}

func usageOf(entries []entry) reflink.Usage {
	usages := make([]reflink.Usage, len(entries))
	for i, e := range entries {
		usages[i] = e.usage
	}
	return reflink.Union(usages...)
}
