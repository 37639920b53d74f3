// Package volume keeps the files of volumes on the host, for the API and for
// the sandboxes that mount them.
//
// A volume is a directory tree that only this package writes. It holds files,
// directories and symbolic links: no devices, hard links or set-id programs.
// Every path is resolved by [os.Root], so no link leads out of it.
package volume

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The layout on disk is v1/ID/files, the tree, and v1/ID/incoming, uploads in progress.
const (
	formatDir   = "v1"
	filesDir    = "files"
	incomingDir = "incoming"
)

// Store is the volumes of one node. It is safe for concurrent use.
type Store struct {
	dir string
	// Disk bounds the growth of volumes. It is set before any use, or not at all.
	Disk *budget.Disk

	mu   sync.Mutex
	open map[string]*Volume // guarded by mu
}

// NewStore opens or creates the store in dir.
func NewStore(dir string) (*Store, error) {
	s := &Store{dir: filepath.Join(dir, formatDir), open: map[string]*Volume{}}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	return s, errors.Join(durable.Sync(dir), durable.Sync(filepath.Dir(dir)))
}

// Create makes an empty volume, in which every user of a sandbox may write.
func (s *Store) Create(id string) error {
	dir := filepath.Join(s.dir, id)
	files := filepath.Join(dir, filesDir)
	if err := os.MkdirAll(files, 0o700); err != nil {
		return err
	}
	return errors.Join(os.Chmod(files, 0o777), os.Chown(files, DefaultOwner, DefaultOwner),
		durable.Sync(files), durable.Sync(dir), durable.Sync(s.dir))
}

// Open returns the files of a volume. The first call after a start takes the
// quota from the record, and counts what the volume holds.
func (s *Store) Open(record sandbox.Volume) (*Volume, error) {
	s.mu.Lock()
	v := s.open[record.ID]
	if v == nil {
		v = &Volume{dir: filepath.Join(s.dir, record.ID), charged: s.Disk.For(context.Background(), record.Team, budget.Work)}
		s.open[record.ID] = v
	}
	s.mu.Unlock()

	v.mu.Lock()
	defer v.mu.Unlock()
	if v.root != nil {
		return v, nil
	}
	v.quota = record.QuotaMiB << 20
	err := v.load()
	if errors.Is(err, fs.ErrNotExist) {
		err = sandbox.VolumeNotFound(record.Name)
	}
	return v, err
}

// Remove deletes a volume's files. Whoever still holds it gets errors from then on.
func (s *Store) Remove(id string) error { return s.takeAway(id, hostfs.RemoveAll) }

// takeAway closes a volume, and has move take its directory away.
func (s *Store) takeAway(id string, move func(dir string) error) error {
	s.mu.Lock()
	v := s.open[id]
	delete(s.open, id)
	s.mu.Unlock()
	if v != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.root != nil {
			v.root.Close()
		}
	}
	return move(filepath.Join(s.dir, id))
}

// Sweep removes every volume but those in keep: what a crash left half made or half removed.
func (s *Store) Sweep(keep map[string]bool) error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if !keep[entry.Name()] {
			err = errors.Join(err, s.Remove(entry.Name()))
		}
	}
	return err
}

// Close releases the store's descriptors.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.open {
		v.mu.Lock()
		if v.root != nil {
			v.root.Close()
		}
		v.mu.Unlock()
	}
}
