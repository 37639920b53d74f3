// Package filestore lets a cluster's nodes share files and directories through
// the snapshot store, which gives them its deduplication, encryption and checks.
package filestore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

const (
	// contentFile is the one file of an object: the shared file, or a directory as a tar.
	contentFile = "content"
	// A name that was found is trusted for recheck, and stays for at least keptUnused.
	recheck    = 10 * time.Minute
	keptUnused = 24 * time.Hour
)

// Kind is the first part of a shared name.
type Kind string

// The kinds of what is shared. The rest of a name is a hash, so its content never changes.
const (
	Layer Kind = "layer/"
	Root  Kind = "root/"
	// Recipe says how a root is derived from its layers.
	Recipe Kind = "recipe1/"
	Build  Kind = "build/"
)

// Store is safe for concurrent use. A nil Store, a single host's, has nothing and shares nothing.
type Store struct {
	catalog *catalog.Catalog
	objects *snapshot.Store
	// working is held for a name while it is shared or fetched.
	working keyed.Mutex
	// found has when each name was last seen in the catalog.
	found sync.Map
}

// New returns the files that the catalog names in objects.
func New(records *catalog.Catalog, objects *snapshot.Store) *Store {
	return &Store{catalog: records, objects: objects}
}

// Has reports whether something has been shared under a name.
func (s *Store) Has(ctx context.Context, kind Kind, id string) (bool, error) {
	if s == nil {
		return false, nil
	}
	name := string(kind) + id
	if at, ok := s.found.Load(name); ok && time.Since(at.(time.Time)) < recheck {
		return true, nil
	}
	object, err := s.catalog.SharedFile(ctx, name, time.Now())
	if object != "" {
		s.found.Store(name, time.Now())
	}
	return object != "", err
}

// Share stores the file or directory at path durably, unless its name has been shared.
func (s *Store) Share(ctx context.Context, kind Kind, id, path string) error {
	if has, err := s.Has(ctx, kind, id); s == nil || has || err != nil {
		return err
	}
	name := string(kind) + id
	unlock, err := s.working.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if has, err := s.Has(ctx, kind, id); has || err != nil {
		return err
	}
	return s.Put(ctx, path, func(object string) error { return s.catalog.PutSharedFile(ctx, name, object, time.Now()) })
}

// Fetch makes sure that path has what was shared under a name. It fails with
// [fs.ErrNotExist] if path is missing and nothing was. mode is a file's, or [fs.ModeDir].
func (s *Store) Fetch(ctx context.Context, kind Kind, id, path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); s == nil || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	name := string(kind) + id
	unlock, err := s.working.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	_, missing := os.Stat(path)
	if missing == nil {
		return nil
	}
	object, err := s.catalog.SharedFile(ctx, name, time.Now())
	if err != nil {
		return err
	}
	if object == "" {
		return missing
	}
	return s.Get(ctx, object, path, mode)
}

// Expire forgets the names of a kind that keep lacks and that have gone unused.
// The snapshot store's collection then frees them.
func (s *Store) Expire(ctx context.Context, kind Kind, keep map[string]bool) error {
	if s == nil {
		return nil
	}
	return s.catalog.ExpireSharedFiles(ctx, time.Now().Add(-keptUnused), func(name string) bool {
		id, ofKind := strings.CutPrefix(name, string(kind))
		return ofKind && !keep[id]
	})
}

// Put stores the file or directory at path as a new object, which lasts if record puts it in the catalog.
func (s *Store) Put(ctx context.Context, path string, record func(object string) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), durable.TempPrefix)
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(work)
	if content := filepath.Join(work, contentFile); info.IsDir() {
		err = pack(ctx, path, content)
	} else {
		err = os.Link(path, content)
	}
	if err != nil {
		return err
	}
	object := sandbox.NewID("f")
	defer s.objects.Hold(object)()
	if _, err := s.objects.Put(ctx, object, work); err != nil {
		return err
	}
	return record(object)
}

// Get publishes an object from [Store.Put] at path, durably. mode is a file's, or [fs.ModeDir].
func (s *Store) Get(ctx context.Context, object, path string, mode fs.FileMode) error {
	work, err := os.MkdirTemp(filepath.Dir(path), durable.TempPrefix)
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(work)
	if err := s.objects.Get(ctx, object, work); err != nil {
		return err
	}
	made := filepath.Join(work, contentFile)
	if mode.IsDir() {
		made, err = unpack(ctx, made)
	} else {
		err = errors.Join(os.Chmod(made, mode), durable.Sync(made))
	}
	if err != nil {
		return err
	}
	return durable.Rename(made, path)
}
