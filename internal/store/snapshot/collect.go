package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/failpoint"
	"github.com/brig-sandbox/brig/internal/sandbox"

	"github.com/brig-sandbox/brig/internal/lib/dirlock"
)

// Writers and collectors, in any number of stores, take no lock. Each announces
// itself and then looks for the other, so at least one of the two sees the other:
//
//	writer:    writes its manifest, then checks that no pack it relies on is
//	           condemned or gone, and stores again the chunks of any that is.
//	collector: condemns a pack for good, then reads all manifests, and copies the
//	           chunks that they need out of the pack before removing it.
//
// A collector checks the copies that it relies on as a writer does, so two
// collectors can't each remove the other's. No clock protects a chunk.

const (
	// grace is how long what another store wrote is left alone. It covers the
	// time between that store's Put and the commit that makes the object live.
	grace = time.Hour
	// A pack is rewritten when one part in wasteShare of it is garbage, or when
	// it has any and is older than wasteAge. So deleted data does not linger.
	wasteShare = 5
	wasteAge   = 24 * time.Hour
	// cacheAge is how long the directory keeps an object that the bucket has too.
	cacheAge = 24 * time.Hour
	// sweepInterval is how often packs are looked at though no object was removed.
	sweepInterval = time.Hour
)

// Collect removes the objects that are neither live nor held, and the chunks
// that only they used. It calls live once. A key that is missing from its
// result may become live only while it is held, and have been live or held since Put.
func (s *Store) Collect(ctx context.Context, live func(context.Context) (map[string]bool, error)) error {
	return s.collect(ctx, live, s.collectRemote)
}

// CollectCache is Collect for the directory alone, in a store whose live objects are all in the bucket.
func (s *Store) CollectCache(ctx context.Context, live func(context.Context) (map[string]bool, error)) error {
	return s.collect(ctx, live, func(_ context.Context, live map[string]bool) (map[string]bool, error) { return live, nil })
}

func (s *Store) collect(
	ctx context.Context,
	live func(context.Context) (map[string]bool, error),
	collectRemote func(context.Context, map[string]bool) (uploaded map[string]bool, err error),
) error {
	if err := s.loadLocal(ctx); err != nil {
		return err
	}
	s.collecting.Lock()
	defer s.collecting.Unlock()
	unlock, err := dirlock.Lock(ctx, s.cfg.Dir) // A backup holds it while it links files.
	if err != nil {
		return err
	}
	defer unlock()
	s.mu.Lock()
	s.protected = map[string]bool{}
	for key := range s.held {
		s.protected[key] = true
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.protected = nil
	}()

	keys, err := live(ctx)
	if err != nil {
		return err
	}
	// An outage of the bucket must not keep the disk from being freed.
	uploaded, remoteErr := collectRemote(ctx, keys)
	err = s.removeObjects(ctx, s.local, func(key string, written time.Time) (bool, error) {
		return !keys[key] || (uploaded[key] && s.cfg.Now().Sub(written) > cacheAge), nil
	})
	if err == nil {
		err = s.local.sweep(ctx)
	}
	return Explain(errors.Join(err, remoteErr))
}

// collectRemote collects the bucket, and returns the live objects that it has.
func (s *Store) collectRemote(ctx context.Context, live map[string]bool) (map[string]bool, error) {
	if s.remote == nil {
		return nil, nil
	}
	if err := s.remote.load(ctx); err != nil {
		return nil, err
	}
	uploaded := map[string]bool{}
	err := s.removeObjects(ctx, s.remote, func(key string, written time.Time) (bool, error) {
		if live[key] {
			uploaded[key] = true
			return false, nil
		}
		if s.cfg.Cluster != "" && s.cfg.Now().Sub(written) > grace {
			return true, nil
		}
		m, _, err := s.remote.manifest(ctx, key)
		if unreadable(err) {
			return false, nil
		}
		return err == nil && m.Writer == s.id, err
	})
	if err != nil {
		return nil, err
	}
	return uploaded, s.remote.sweep(ctx)
}

// unreadable reports whether a manifest is gone or damaged, and so needs no chunks.
func unreadable(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || sandbox.CodeOf(err) == sandbox.CodeSnapshotDamaged
}

// removeObjects removes the manifests that are unwanted and not protected.
func (s *Store) removeObjects(ctx context.Context, r *repository, unwanted func(string, time.Time) (bool, error)) error {
	objects, err := r.backend.list(ctx, objectsDir)
	if err != nil {
		return err
	}
	for key, written := range objects {
		remove, err := unwanted(key, written)
		if err != nil {
			return err
		}
		s.mu.Lock()
		protected := s.protected[key]
		s.mu.Unlock()
		if remove && !protected {
			r.needsSweep.Store(true)
			if err := r.backend.remove(ctx, objectsDir+key); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweep removes or rewrites the packs that hold garbage.
func (r *repository) sweep(ctx context.Context) (err error) {
	if !r.needsSweep.Swap(false) && r.now().Sub(r.swept) < sweepInterval {
		return nil
	}
	defer func() {
		if r.swept = r.now(); err != nil {
			r.needsSweep.Store(true)
		}
	}()
	if err := r.refresh(ctx); err != nil {
		return err
	}
	// Packs first: one whose packer has closed is then explained by a manifest.
	packs := slices.DeleteFunc(r.allPacks(), func(p *pack) bool {
		_, open := r.writing.Load(p.name)
		return open || (!r.wrote(p) && !p.condemned.Load() && r.now().Sub(p.written) < grace)
	})
	used := usage{read: map[string]bool{}, chunks: map[chunkID]bool{}}
	if err := used.update(ctx, r); err != nil {
		return err
	}
	var empty, sparse []*pack
	for _, p := range packs {
		switch kept, waste := used.split(p); {
		case kept == 0:
			empty = append(empty, p)
		case p.condemned.Load(), waste*wasteShare >= kept+waste, waste > 0 && r.now().Sub(p.written) > wasteAge:
			sparse = append(sparse, p)
		}
	}
	// Empty packs go first and the rest a few at a time, so a full disk can be freed.
	for _, batch := range append([][]*pack{empty}, slices.Collect(slices.Chunk(sparse, 8))...) {
		if err := r.retire(ctx, batch, &used); err != nil {
			return err
		}
	}
	if err := r.removeUnindexed(ctx, &used); err != nil {
		return err
	}
	return r.removeSpentMarks(ctx)
}

// removeUnindexed removes the packs whose index is damaged, once no object lacks a chunk that could be in them.
func (r *repository) removeUnindexed(ctx context.Context, used *usage) error {
	var names []string
	for name := range r.unindexed.Range {
		names = append(names, name.(string))
	}
	if len(names) == 0 {
		return nil
	}
	// Another store may have read the index while it was sound, and still rely on it.
	err := each(ctx, names, func(ctx context.Context, name string) error { return r.backend.write(ctx, condemnedDir+name, nil) })
	if err != nil {
		return err
	}
	if err := used.update(ctx, r); err != nil {
		return err
	}
	if lacking, err := r.atRisk(ctx, slices.Collect(maps.Keys(used.chunks))); err != nil || len(lacking) > 0 {
		return err
	}
	return each(ctx, names, func(ctx context.Context, name string) error {
		r.unindexed.Delete(name)
		return r.backend.remove(ctx, packsDir+name)
	})
}

// retire removes packs, after copying out the chunks that are in use.
func (r *repository) retire(ctx context.Context, packs []*pack, used *usage) error {
	if len(packs) == 0 {
		return nil
	}
	err := each(ctx, packs, func(ctx context.Context, p *pack) error {
		p.condemned.Store(true)
		return r.backend.write(ctx, condemnedDir+p.name, nil)
	})
	if err != nil {
		return err
	}
	failpoint.Reach("store-packs-condemned")
	if err := used.update(ctx, r); err != nil {
		return err
	}
	needed := map[chunkID]bool{}
	for _, p := range packs {
		for _, e := range p.entries {
			if used.chunks[e.id] {
				needed[e.id] = true
			}
		}
	}
	if err := r.rescue(ctx, slices.Collect(maps.Keys(needed))); err != nil {
		return err
	}
	return each(ctx, packs, func(ctx context.Context, p *pack) error {
		r.drop(p)
		return r.backend.remove(ctx, packsDir+p.name)
	})
}

// rescue gives each chunk that has a sound copy one in a pack that is not condemned.
func (r *repository) rescue(ctx context.Context, ids []chunkID) error {
	p := r.newPacker()
	defer p.close()
	for round := 0; len(ids) > 0; round++ {
		if round == maxRounds {
			return fmt.Errorf("%s keeps losing chunk %s", r.backend, ids[0])
		}
		// A copy that is there already is read too, as it may be the damaged one.
		lost, err := r.read(ctx, ids, func(ctx context.Context, id chunkID, stored, _ []byte) error {
			if r.has(id) {
				return nil
			}
			return p.add(ctx, id, stored)
		})
		if err == nil {
			err = p.flush(ctx)
		}
		if err != nil {
			return err
		}
		hopeless := map[chunkID]bool{}
		for _, id := range lost {
			hopeless[id] = true
		}
		if ids, err = r.atRisk(ctx, slices.DeleteFunc(ids, func(id chunkID) bool { return hopeless[id] })); err != nil {
			return err
		}
	}
	return nil
}

// removeSpentMarks removes the marks of condemned packs, and of damaged chunks, whose packs are gone.
func (r *repository) removeSpentMarks(ctx context.Context) error {
	for _, folder := range []string{condemnedDir, damagedDir} {
		marks, err := r.backend.list(ctx, folder)
		if err != nil {
			return err
		}
		err = each(ctx, slices.Collect(maps.Keys(marks)), func(ctx context.Context, mark string) error {
			name, _, _ := strings.Cut(mark, ".")
			if exists, err := r.backend.exists(ctx, packsDir+name); err != nil || exists {
				return err
			}
			return r.backend.remove(ctx, folder+mark)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// usage is the chunks that the manifests read so far name.
type usage struct {
	read   map[string]bool
	chunks map[chunkID]bool
}

// update adds the manifests that are new in r.
func (u *usage) update(ctx context.Context, r *repository) error {
	objects, err := r.backend.list(ctx, objectsDir)
	if err != nil {
		return err
	}
	maps.DeleteFunc(objects, func(key string, _ time.Time) bool { return u.read[key] })
	var mu sync.Mutex
	return each(ctx, slices.Collect(maps.Keys(objects)), func(ctx context.Context, key string) error {
		m, _, err := r.manifest(ctx, key)
		if unreadable(err) {
			return nil
		} else if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		u.read[key] = true
		for _, f := range m.Files {
			for _, e := range f.extents {
				u.chunks[e.id] = true
			}
		}
		return nil
	})
}

// split returns how many of a pack's bytes are in use, and how many are not.
func (u *usage) split(p *pack) (kept, waste int64) {
	for _, e := range p.entries {
		if u.chunks[e.id] {
			kept += int64(e.length)
		} else {
			waste += int64(e.length)
		}
	}
	return kept, waste
}
