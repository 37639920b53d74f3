package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"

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
	return s.PutChanges(ctx, key, dir, nil)
}

// PutChanges is [Store.Put] that reads only what the files do not share with base.
func (s *Store) PutChanges(ctx context.Context, key, dir string, base *Base) (Stats, error) {
	defer s.Hold(key)()
	stats, err := s.put(ctx, key, dir, base)
	if err != nil {
		s.local.needsSweep.Store(true)
		if s.remote != nil {
			s.remote.needsSweep.Store(true)
		}
	}
	return stats, s.forUser(err)
}

func (s *Store) put(ctx context.Context, key, dir string, base *Base) (Stats, error) {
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
	in := &ingester{codec: s.codec, packer: local, dir: dir}
	m := earlier
	if m == nil {
		m = &manifest{Key: key, Writer: s.id}
		m.Files, err = in.ingest(ctx, s.baseFiles(ctx, base))
	} else if err = in.compare(ctx, m); errors.Is(err, errOtherContent) {
		err = fmt.Errorf("object %s already exists", key)
	}
	if err != nil {
		return Stats{}, err
	}
	// A manifest's cost follows the object's size, so it is paid while the last pack is synced.
	var encoded []byte
	var finishing errgroup.Group
	finishing.Go(func() error { return local.flush(ctx) })
	finishing.Go(func() (err error) {
		encoded, err = m.encode(s.codec)
		return err
	})
	ids := m.chunks()
	if err := finishing.Wait(); err != nil {
		return Stats{}, err
	}
	ingestAgain := func(lost []chunkID) error { return in.ingestAgain(ctx, m, lost) }
	failpoint.Reach("store-packs-written")
	if err := s.local.publish(ctx, key, encoded, ids, ingestAgain); err != nil {
		return Stats{}, err
	}
	failpoint.Reach("store-manifest-written")
	if s.remote == nil {
		return Stats{Size: m.size(), Read: in.read.Load(), Added: local.added.Load() + int64(len(encoded))}, nil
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
	return Stats{Size: m.size(), Read: in.read.Load(), Added: remote.added.Load() + int64(len(encoded))}, nil
}

// publish writes a manifest, then makes sure of its chunks.
func (r *repository) publish(ctx context.Context, key string, manifest []byte, ids []chunkID, store func([]chunkID) error) error {
	var writing errgroup.Group
	writing.Go(func() error { return r.backend.write(ctx, objectsDir+key, manifest) })
	packs, err := r.packsOf(ctx, ids)
	if err := cmp.Or(writing.Wait(), err); err != nil {
		return err
	}
	for range maxRounds {
		if ids, err = r.atRiskIn(ctx, ids, packs); err != nil || len(ids) == 0 {
			return err
		}
		if err := store(ids); err != nil {
			return err
		}
		if packs, err = r.packsOf(ctx, ids); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s keeps losing chunk %s", r.backend, ids[0])
}
