package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Verify reads all of an object, in the directory and in the bucket, and repairs each from the other.
// An object with no sound manifest counts as one lost chunk.
func (s *Store) Verify(ctx context.Context, key string) (sandbox.Verification, error) {
	defer s.Hold(key)()
	found, err := s.verify(ctx, key)
	return found, s.forUser(err)
}

func (s *Store) verify(ctx context.Context, key string) (found sandbox.Verification, err error) {
	if err := errors.Join(checkKey(key), s.loadLocal(ctx)); err != nil {
		return found, err
	}
	var (
		m       *manifest
		encoded []byte
		// holders have the object, and garbled are those whose manifest is damaged.
		holders, garbled []*repository
	)
	for _, r := range s.repositories() {
		if err := r.load(ctx); err != nil {
			return found, err
		}
		switch own, data, err := r.manifest(ctx, key); {
		case err == nil:
			m, encoded, holders = own, data, append(holders, r)
		case sandbox.CodeOf(err) == sandbox.CodeSnapshotDamaged:
			holders, garbled = append(holders, r), append(garbled, r)
		case !errors.Is(err, fs.ErrNotExist):
			return found, err
		}
	}
	if m == nil {
		return sandbox.Verification{Lost: 1}, nil
	}
	for _, r := range garbled {
		if err := r.backend.write(ctx, objectsDir+key, encoded); err != nil {
			return found, err
		}
		found.Repaired++
	}
	for _, r := range holders {
		bad, err := r.check(ctx, m.chunks())
		if err != nil {
			return found, err
		}
		lost, err := s.repair(ctx, r, bad)
		if err != nil {
			return found, err
		}
		found.Repaired += len(bad) - len(lost)
		found.Lost = max(found.Lost, len(lost))
	}
	return found, nil
}

func ignoreChunk(context.Context, chunkID, []byte, []byte) error { return nil }

// check reads chunks and the indexes of their packs, and returns those that r has no sound copy of.
func (r *repository) check(ctx context.Context, ids []chunkID) ([]chunkID, error) {
	packs := map[*pack]bool{}
	for _, id := range ids {
		if l, ok := r.locate(id); ok {
			packs[l.pack] = true
		}
	}
	if err := each(ctx, slices.Collect(maps.Keys(packs)), r.checkIndex); err != nil {
		return nil, err
	}
	return r.read(ctx, ids, ignoreChunk)
}

// checkIndex copies the chunks out of a pack whose stored index is damaged, while the one in memory can still find them.
func (r *repository) checkIndex(ctx context.Context, p *pack) error {
	if _, err := readPack(ctx, r.backend, p.name, p.written); !errors.Is(err, errPackDamaged) {
		return ignoreMissing(err)
	}
	r.log.Error("a pack's index is damaged", "store", r.backend.String(), "pack", p.name)
	p.condemned.Store(true)
	r.needsSweep.Store(true)
	if err := r.backend.write(ctx, condemnedDir+p.name, nil); err != nil {
		return err
	}
	ids := make([]chunkID, len(p.entries))
	for i, e := range p.entries {
		ids[i] = e.id
	}
	return r.rescue(ctx, ids)
}

// repair gives r the chunks that the store's other repository has, and returns the rest.
func (s *Store) repair(ctx context.Context, r *repository, ids []chunkID) ([]chunkID, error) {
	if len(ids) == 0 || s.remote == nil {
		return ids, nil
	}
	source := s.remote
	if r == s.remote {
		source = s.local
	}
	p := r.newPacker()
	defer p.close()
	return p.copyFrom(ctx, source, ids)
}
