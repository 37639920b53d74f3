package node

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// baseSet keeps, for each sandbox with a machine, links to the cloned files of the snapshot that it last took or
// started from: BASES/SANDBOX/OBJECT/FILE. They take only the room of what it has overwritten since. With
// them a snapshot is stored, and another unpacked, by its changes alone. A missing base costs only time, so no failure is reported.
type baseSet struct {
	*base
	mu sync.RWMutex
}

// set makes an object, whose files are in dir in d's storage, a sandbox's base.
func (s *baseSet) set(ctx context.Context, d *runtimeDriver, sandboxID, object, dir string) {
	if !d.clones() {
		return
	}
	draft, err := d.newWorkDir()
	if err != nil {
		return
	}
	defer hostfs.RemoveAll(draft)
	links, base := filepath.Join(draft, "new", object), filepath.Join(d.basesDir(), sandboxID)
	_ = os.MkdirAll(links, 0o700)
	for _, name := range d.info.Cloned {
		_ = os.Link(filepath.Join(dir, name), filepath.Join(links, name))
	}
	_ = s.config.Store.KeepBase(ctx, object, links) // A fork's origin is not stored yet, and then lasts as long as the fork.
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = os.Rename(base, filepath.Join(draft, "old"))
	_ = os.Rename(filepath.Dir(links), base)
}

// open returns a sandbox's base, or nil.
func (s *baseSet) open(d *runtimeDriver, sandboxID string) *snapshot.Base {
	if !d.clones() || sandboxID == "" {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	dir := filepath.Join(d.basesDir(), sandboxID)
	objects, _ := os.ReadDir(dir)
	if len(objects) == 0 {
		return nil
	}
	return s.config.Store.OpenBase(objects[0].Name(), filepath.Join(dir, objects[0].Name()))
}

func (s *baseSet) remove(d *runtimeDriver, sandboxID string) {
	_ = hostfs.RemoveAll(filepath.Join(d.basesDir(), sandboxID))
}

// drop removes the bases that unwanted picks.
func (s *baseSet) drop(unwanted func(sandboxID, object string) bool) {
	for _, d := range s.runtimes.all() {
		sandboxes, _ := os.ReadDir(d.basesDir())
		for _, sb := range sandboxes {
			objects, _ := os.ReadDir(filepath.Join(d.basesDir(), sb.Name()))
			for _, object := range objects {
				if unwanted(sb.Name(), object.Name()) {
					s.remove(d, sb.Name())
				}
			}
		}
	}
}
