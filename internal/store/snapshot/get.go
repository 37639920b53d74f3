package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
)

// Get writes the files of the object key into the empty directory dir, unsynced,
// with holes where they have pages of zeros. Every byte is verified. After an
// error, what is in dir must not be used.
func (s *Store) Get(ctx context.Context, key, dir string) error {
	return s.GetChanges(ctx, key, dir, nil, func(int64) error { return nil })
}

// GetChanges is [Store.Get] that clones from base, unread, the chunks that it has in the same places.
// It asks expect before it writes the bytes of the others.
func (s *Store) GetChanges(ctx context.Context, key, dir string, base *Base, expect func(bytes int64) error) error {
	defer s.Hold(key)()
	return s.forUser(s.get(ctx, key, dir, base, expect))
}

func (s *Store) get(ctx context.Context, key, dir string, base *Base, expect func(int64) error) error {
	if err := checkKey(key); err != nil {
		return err
	}
	if err := s.loadLocal(ctx); err != nil {
		return err
	}
	m, encoded, cached, err := s.manifest(ctx, key)
	if err != nil {
		return err
	}

	out, err := createFiles(dir, m, s.baseFiles(ctx, base))
	defer out.close()
	if err != nil {
		return err
	}
	if err := expect(out.missingBytes); err != nil {
		return err
	}
	lost, err := s.local.read(ctx, out.missing, out.write)
	if err != nil {
		return err
	}
	cache := s.local.newPacker()
	defer cache.close()
	if len(lost) > 0 && s.remote != nil {
		if lost, err = s.fetch(ctx, lost, cache, out.write); err != nil {
			return err
		}
	}
	if len(lost) > 0 {
		return damaged(key, "chunk %s of %s is missing or fails its checksum (%d in all)",
			lost[0], out.places[lost[0]][0].name, len(lost))
	}
	// The bucket has it all, so a cache that can't be written costs only time.
	if err = cache.flush(ctx); err == nil && !cached {
		err = s.local.backend.write(ctx, objectsDir+key, encoded)
	}
	if err != nil {
		s.cfg.Log.Warn("a snapshot could not be cached", "object", key, "error", err)
	}
	return out.close()
}

// manifest reads an object's manifest from the directory or, if that has no sound one, from the bucket.
func (s *Store) manifest(ctx context.Context, key string) (m *manifest, encoded []byte, cached bool, err error) {
	m, encoded, err = s.local.manifest(ctx, key)
	cached = err == nil
	if !cached && s.remote != nil {
		if err = s.remote.load(ctx); err == nil {
			m, encoded, err = s.remote.manifest(ctx, key)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = damaged(key, "its manifest is missing")
	}
	return m, encoded, cached, err
}

// fetch visits chunks in the bucket, and offers them to cache.
func (s *Store) fetch(ctx context.Context, ids []chunkID, cache *packer, visit visitor) ([]chunkID, error) {
	if err := s.remote.load(ctx); err != nil {
		return nil, err
	}
	return s.remote.read(ctx, ids, func(ctx context.Context, id chunkID, stored, plain []byte) error {
		if err := cache.add(ctx, id, stored); err != nil {
			s.cfg.Log.Warn("chunks could not be cached", "error", err)
		}
		return visit(ctx, id, stored, plain)
	})
}

// output is the files of an object being written.
type output struct {
	files []*os.File
	// missing has the chunks that are still to be written, in order of first use.
	missing      []chunkID
	missingBytes int64
	places       map[chunkID][]place
}

// place is one use of a chunk.
type place struct {
	name   string
	file   *os.File
	offset int64
}

// createFiles makes m's files of holes and of what base has. The caller closes the output, also after an error.
func createFiles(dir string, m *manifest, base map[string]baseFile) (*output, error) {
	out := &output{places: map[chunkID][]place{}}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return out, err
	}
	defer root.Close()
	for _, file := range m.Files {
		f, err := root.OpenFile(file.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return out, err
		}
		out.files = append(out.files, f)
		if err := f.Truncate(file.Size); err != nil {
			return out, err
		}
		missing, err := base[file.Name].cloneInto(f, file.extents)
		if err != nil {
			return out, err
		}
		for _, e := range missing {
			if out.places[e.id] == nil {
				out.missing = append(out.missing, e.id)
			}
			out.missingBytes += int64(e.length)
			out.places[e.id] = append(out.places[e.id], place{file.Name, f, e.offset})
		}
	}
	return out, nil
}

func (o *output) write(_ context.Context, id chunkID, _, plain []byte) error {
	for _, p := range o.places[id] {
		if _, err := p.file.WriteAt(plain, p.offset); err != nil {
			return err
		}
	}
	return nil
}

// close may be repeated.
func (o *output) close() (err error) {
	for _, f := range o.files {
		err = errors.Join(err, f.Close())
	}
	o.files = nil
	return err
}
