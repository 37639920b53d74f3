package snapshot

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/lib/failpoint"
)

// maxRounds bounds how often chunks are stored again because a collector took them.
const maxRounds = 8

// Put stores the regular files directly in dir, which must not change meanwhile,
// as the object key. The object is durable when Put returns. It may be repeated
// with the same files, as after a failure, but never replaces an object with
// others. What a failed Put leaves behind goes with the next Collect.
func (s *Store) Put(ctx context.Context, key, dir string) (Stats, error) {
	defer s.Hold(key)()
	stats, err := s.put(ctx, key, dir)
	if err != nil {
		s.local.needsSweep.Store(true)
		if s.remote != nil {
			s.remote.needsSweep.Store(true)
		}
	}
	return stats, s.forUser(err)
}

func (s *Store) put(ctx context.Context, key, dir string) (Stats, error) {
	if err := checkKey(key); err != nil {
		return Stats{}, err
	}
	if err := s.loadLocal(ctx); err != nil {
		return Stats{}, err
	}
	earlier, _, err := s.local.manifest(ctx, key)
	if ignoreMissing(err) != nil {
		return Stats{}, err
	}
	local := s.local.newPacker()
	defer local.close()
	files, err := s.ingest(ctx, local, dir)
	if err != nil {
		return Stats{}, err
	}
	m := &manifest{Key: key, Writer: s.id, Files: files}
	if earlier != nil && !slices.EqualFunc(earlier.Files, files, file.equal) {
		return Stats{}, fmt.Errorf("object %s already exists", key)
	}
	encoded, err := m.encode(s.codec)
	if err != nil {
		return Stats{}, err
	}
	ids := m.chunks()
	ingestAgain := func([]chunkID) error {
		_, err := s.ingest(ctx, local, dir)
		return err
	}
	failpoint.Reach("store-packs-written")
	if err := s.local.publish(ctx, key, encoded, ids, ingestAgain); err != nil {
		return Stats{}, err
	}
	failpoint.Reach("store-manifest-written")
	if s.remote == nil {
		return Stats{Size: m.size(), Added: local.added.Load() + int64(len(encoded))}, nil
	}

	if err := s.remote.load(ctx); err != nil {
		return Stats{}, err
	}
	remote := s.remote.newPacker()
	defer remote.close()
	upload := func(ids []chunkID) error {
		lost, err := remote.copyFrom(ctx, s.local, ids)
		if err == nil && len(lost) > 0 {
			return ingestAgain(lost) // The next round uploads the new copies.
		}
		return err
	}
	if err := upload(ids); err != nil {
		return Stats{}, err
	}
	failpoint.Reach("store-packs-uploaded")
	if err := s.remote.publish(ctx, key, encoded, ids, upload); err != nil {
		return Stats{}, err
	}
	return Stats{Size: m.size(), Added: remote.added.Load() + int64(len(encoded))}, nil
}

// publish writes a manifest, then makes sure of its chunks.
func (r *repository) publish(ctx context.Context, key string, manifest []byte, ids []chunkID, store func([]chunkID) error) error {
	if err := r.backend.write(ctx, objectsDir+key, manifest); err != nil {
		return err
	}
	for range maxRounds {
		var err error
		if ids, err = r.atRisk(ctx, ids); err != nil || len(ids) == 0 {
			return err
		}
		if err := store(ids); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s keeps losing chunk %s", r.backend, ids[0])
}

// ingest cuts the files in dir into chunks, and adds to p those that are new.
func (s *Store) ingest(ctx context.Context, p *packer, dir string) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files := make([]file, len(entries))
	for i, entry := range entries {
		if !entry.Type().IsRegular() {
			return nil, fmt.Errorf("%s in %s is not a regular file", entry.Name(), dir)
		}
		if files[i], err = s.ingestFile(ctx, p, filepath.Join(dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	return files, p.flush(ctx)
}

func (s *Store) ingestFile(ctx context.Context, p *packer, path string) (file, error) {
	f, err := os.Open(path)
	if err != nil {
		return file{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return file{}, err
	}

	// One goroutine reads and cuts, which is cheap; the others hash and compress.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	var batches [][]extent
	group.Go(func() error {
		for offset, end := int64(0), int64(0); offset < info.Size(); {
			err := ctx.Err()
			if err == nil && offset == end {
				offset, end, err = NextData(f, offset, info.Size())
			}
			if err != nil {
				return err
			}
			buffer := spanBuffers.Get().(*[spanSize]byte)
			data, base := buffer[:min(spanSize, end-offset)], offset
			if _, err := f.ReadAt(data, base); err != nil {
				return err
			}
			extents, used := cut(data, base, s.codec.cutSeed, base+int64(len(data)) == end)
			batches = append(batches, extents)
			offset += int64(used)
			group.Go(func() error {
				defer spanBuffers.Put(buffer)
				return s.ingestBatch(ctx, p, data, base, extents)
			})
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return file{}, err
	}
	extents := slices.Concat(batches...)
	return file{Name: info.Name(), Size: info.Size(), Count: len(extents), extents: extents}, nil
}

// ingestBatch fills in the ids of extents, which lie in data, and adds the new chunks.
func (s *Store) ingestBatch(ctx context.Context, p *packer, data []byte, base int64, extents []extent) error {
	var stored []byte
	for i := range extents {
		e := &extents[i]
		plain := data[e.offset-base:][:e.length]
		e.id = s.codec.name(plain)
		if p.claim(e.id) {
			stored = s.codec.seal(stored[:0], plain, e.id)
			if err := p.add(ctx, e.id, stored); err != nil {
				return err
			}
		}
	}
	return nil
}
