package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	formatFile    = "store.json"
	formatVersion = 1
)

// workers is how many goroutines one operation uses. More than the CPUs, as
// some wait for the disk or the network; bounded, as each holds a large buffer.
var workers = min(runtime.GOMAXPROCS(0)+2, 12)

// repository is the manifests and packs in one backend, with an index of where
// chunks are. Other stores may change the backend, so the index may be out of date:
// readers retry when it proves wrong, and writers check it with [repository.atRisk].
type repository struct {
	backend backend
	codec   *codec
	storeID string
	cluster string
	log     *slog.Logger
	now     func() time.Time

	// loaded is set once the format has been checked and the index filled.
	loaded atomic.Bool
	// writing has the names of the packs of every open packer.
	writing sync.Map
	// needsSweep is set when packs may hold garbage that no sweep has looked at.
	needsSweep atomic.Bool
	// swept is when the last sweep ended. Store.collecting guards it.
	swept time.Time

	mu    sync.RWMutex
	packs map[string]*pack // guarded by mu
	// copies lists the copies of each chunk that are not known to be damaged.
	copies map[chunkID][]location // guarded by mu
	// damaged has the copies that are, and whether the backend has their marks.
	damaged map[location]bool // guarded by mu
	// unindexed has the names of the packs whose index could not be read.
	unindexed sync.Map
	// newDamage is set when damage is found, until a scrub has looked for the objects that it affects.
	newDamage atomic.Bool
}

// location is one stored copy of a chunk.
type location struct {
	pack  *pack
	index int
}

func (l location) entry() entry { return l.pack.entries[l.index] }

func (s *Store) newRepository(b backend) *repository {
	return &repository{
		backend: b, codec: s.codec, storeID: s.id, log: s.cfg.Log, now: s.cfg.Now,
		packs: map[string]*pack{}, copies: map[chunkID][]location{}, damaged: map[location]bool{},
	}
}

type format struct {
	Version int `json:"version"`
	// KeyID is empty if the repository is not encrypted.
	KeyID string `json:"key_id,omitempty"`
	// Cluster is empty unless the repository is a cluster's bucket.
	Cluster string `json:"cluster,omitempty"`
}

// checkFormat marks a new repository with this store's version and key, and
// refuses one that is marked with others.
func (r *repository) checkFormat(ctx context.Context) error {
	want := format{formatVersion, r.codec.keyID, r.cluster}
	data, err := r.backend.read(ctx, formatFile)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = json.Marshal(want); err == nil {
			err = r.backend.write(ctx, formatFile, data)
		}
	}
	if err != nil {
		return err
	}
	refuse := func(why, hint string) error {
		return sandbox.Errorf(sandbox.CodeInvalid, "the snapshot store %s %s", r.backend, why).WithHint("%s", hint)
	}
	var got format
	switch {
	case json.Unmarshal(data, &got) != nil:
		return refuse("has a damaged "+formatFile, "Restore that file from a backup.")
	case got.Version != want.Version:
		return refuse("has a format that this version of brig does not know", "Run the version that wrote it, or a newer one.")
	case got.Cluster != want.Cluster:
		return refuse("belongs to another installation", "Choose a new prefix, or give the catalog that it was made with.")
	case got.KeyID == want.KeyID:
		return nil
	case want.KeyID == "":
		return refuse("is encrypted, and no key was given", "Pass its key with --snapshot-key-file.")
	case got.KeyID == "":
		return refuse("is not encrypted, but a key was given", "Encryption can be turned on only for an empty store.")
	default:
		return refuse("was encrypted with another key", "Pass the key that it was made with.")
	}
}

// unbindIfEmpty lets a repository that holds nothing take a new key. No other store may use it.
func (r *repository) unbindIfEmpty(ctx context.Context) error {
	if sandbox.CodeOf(r.checkFormat(ctx)) != sandbox.CodeInvalid {
		return nil
	}
	for _, folder := range []string{objectsDir, packsDir} {
		if files, err := r.backend.list(ctx, folder); err != nil || len(files) > 0 {
			return err
		}
	}
	return r.backend.remove(ctx, formatFile)
}

// load readies the repository for use. It is cheap once it has succeeded.
func (r *repository) load(ctx context.Context) error {
	if r.loaded.Load() {
		return nil
	}
	if err := r.checkFormat(ctx); err != nil {
		return err
	}
	err := r.refresh(ctx)
	r.loaded.Store(err == nil)
	return err
}

// refresh brings the index up to date with the backend.
func (r *repository) refresh(ctx context.Context) error {
	known := r.allPacks()
	condemned, err := r.backend.list(ctx, condemnedDir)
	if err != nil {
		return err
	}
	present, err := r.backend.list(ctx, packsDir)
	if err != nil {
		return err
	}
	for _, p := range known {
		if _, ok := present[p.name]; !ok {
			r.drop(p)
		}
		delete(present, p.name)
	}
	err = each(ctx, slices.Collect(maps.Keys(present)), func(ctx context.Context, name string) error {
		if _, ours := r.writing.Load(name); ours {
			return nil // Its packer indexes it, once it is durable.
		}
		p, err := readPack(ctx, r.backend, name, present[name])
		if errors.Is(err, errPackDamaged) {
			if _, known := r.unindexed.Swap(name, true); !known {
				r.log.Error("a pack's index is damaged, so its chunks are lost", "store", r.backend.String(), "pack", name)
			}
			return nil
		}
		r.unindexed.Delete(name)
		if err == nil {
			r.insert(p)
		}
		return ignoreMissing(err)
	})
	r.noteCondemned(condemned)
	if err != nil {
		return err
	}
	return r.syncDamage(ctx)
}

func (r *repository) noteCondemned(names map[string]time.Time) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for name := range names {
		if p := r.packs[name]; p != nil {
			p.condemned.Store(true)
		}
	}
}

func (r *repository) allPacks() []*pack {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.packs))
}

func (r *repository) wrote(p *pack) bool { return strings.HasPrefix(p.name, r.storeID+"-") }

func (r *repository) insert(p *pack) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.packs[p.name] != nil {
		return
	}
	r.packs[p.name] = p
	for i, e := range p.entries {
		r.copies[e.id] = append(r.copies[e.id], location{p, i})
	}
}

// drop forgets a pack that no longer exists.
func (r *repository) drop(p *pack) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.packs[p.name] == p {
		delete(r.packs, p.name)
	}
	for i := range p.entries {
		r.forgetLocked(location{p, i})
		delete(r.damaged, location{p, i})
	}
}

func (r *repository) forgetLocked(l location) {
	id := l.entry().id
	if rest := slices.DeleteFunc(r.copies[id], func(c location) bool { return c == l }); len(rest) > 0 {
		r.copies[id] = rest
	} else {
		delete(r.copies, id)
	}
}

// locate returns a copy of the chunk, in a pack that is not condemned if there is one.
func (r *repository) locate(id chunkID) (l location, ok bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, l = range r.copies[id] {
		if !l.pack.condemned.Load() {
			break
		}
	}
	return l, l.pack != nil
}

// has reports whether the index has a copy of the chunk that is there to stay.
func (r *repository) has(id chunkID) bool {
	l, ok := r.locate(id)
	return ok && !l.pack.condemned.Load()
}

// atRisk returns those of ids that are known to be damaged, or that a collector may remove or
// has removed. The others will last as long as any manifest that named them before the call.
func (r *repository) atRisk(ctx context.Context, ids []chunkID) ([]chunkID, error) {
	packs, err := r.packsOf(ctx, ids)
	if err != nil {
		return nil, err
	}
	return r.atRiskIn(ctx, ids, packs)
}

// packsOf returns, for each chunk, a pack with a copy that is not known to be damaged, or nil.
func (r *repository) packsOf(ctx context.Context, ids []chunkID) ([]*pack, error) {
	if err := r.syncDamage(ctx); err != nil {
		return nil, err
	}
	packs := make([]*pack, len(ids))
	for i, id := range ids {
		l, _ := r.locate(id)
		packs[i] = l.pack
	}
	return packs, nil
}

// atRiskIn is [repository.atRisk] for packs that [repository.packsOf] returned at any earlier time.
func (r *repository) atRiskIn(ctx context.Context, ids []chunkID, packs []*pack) ([]chunkID, error) {
	used := map[*pack]bool{}
	for i, p := range packs {
		// Neighbours are mostly in one pack.
		if p != nil && (i == 0 || packs[i-1] != p) {
			used[p] = true
		}
	}

	// In this order: a mark is removed only after its pack.
	condemned, err := r.backend.list(ctx, condemnedDir)
	if err != nil {
		return nil, err
	}
	r.noteCondemned(condemned)
	err = each(ctx, slices.Collect(maps.Keys(used)), func(ctx context.Context, p *pack) error {
		exists, err := r.backend.exists(ctx, packsDir+p.name)
		if err == nil && !exists {
			p.condemned.Store(true)
			r.drop(p)
		}
		return err
	})
	for p := range used {
		if _, marked := condemned[p.name]; marked {
			p.condemned.Store(true)
		}
	}
	var lost []chunkID
	for i, p := range packs {
		if p == nil || p.condemned.Load() {
			lost = append(lost, ids[i])
		}
	}
	return lost, err
}

// manifest returns an object's manifest, and its stored form.
func (r *repository) manifest(ctx context.Context, key string) (*manifest, []byte, error) {
	data, err := r.backend.read(ctx, objectsDir+key)
	if err != nil {
		return nil, nil, err
	}
	m, err := decodeManifest(r.codec, key, data)
	return m, data, err
}

// each calls fn on several items at a time, and stops at the first error.
func each[T any](ctx context.Context, items []T, fn func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, item := range items {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error { return fn(groupCtx, item) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
