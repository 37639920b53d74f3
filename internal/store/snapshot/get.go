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
	defer s.Hold(key)()
	return s.forUser(s.get(ctx, key, dir))
}

func (s *Store) get(ctx context.Context, key, dir string) error {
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

	out, err := createFiles(dir, m)
	defer out.close()
	if err != nil {
		return err
	}
	lost, err := s.local.read(ctx, m.chunks(), out.write)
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
	files  []*os.File
	places map[chunkID][]place
}

// place is one use of a chunk.
type place struct {
	name   string
	file   *os.File
	offset int64
}

// createFiles makes m's files as holes. The caller closes the output, also after an error.
func createFiles(dir string, m *manifest) (*output, error) {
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
		for _, e := range file.extents {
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
