package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	scrubFile = "scrub.json"
	// scrubSlots is how many parts a repository is read in. A file's name decides its slot.
	scrubSlots = 1024
)

// scrubState is a repository's place in its scrub, which outlasts a restart.
type scrubState struct {
	Version int `json:"version"`
	// Next is the slot that is read next. Its turn began At.
	Next int       `json:"next"`
	At   time.Time `json:"at"`
}

// Scrub reads what is due of the directory and, if asked, of the bucket, so that calls
// spread over one period read all of both. It repairs what it can, and returns what it found of each object that it looked into.
func (s *Store) Scrub(ctx context.Context, period time.Duration, bucket bool) (map[string]sandbox.Verification, error) {
	if err := s.loadLocal(ctx); err != nil {
		return nil, err
	}
	found := map[string]sandbox.Verification{}
	err := s.scrub(ctx, s.local, period, found)
	if bucket && s.remote != nil {
		err = errors.Join(err, s.scrub(ctx, s.remote, period, found))
	}
	return found, err
}

func (s *Store) scrub(ctx context.Context, r *repository, period time.Duration, found map[string]sandbox.Verification) error {
	if err := r.load(ctx); err != nil {
		return err
	}
	state := scrubState{Version: 1}
	data, err := r.backend.read(ctx, scrubFile)
	if ignoreMissing(err) != nil {
		return err
	}
	// With no state to trust, the period begins now.
	began, turn, slots := r.now(), max(period/scrubSlots, 1), 0
	if json.Unmarshal(data, &state) != nil || state.At.After(began) {
		state = scrubState{Version: 1, At: began}
	} else {
		slots = int(min(began.Sub(state.At)/turn, scrubSlots))
	}
	due := func(name string) bool { return int((xxhash.Sum64String(name)-uint64(state.Next))%scrubSlots) < slots }

	if err := r.refresh(ctx); err != nil {
		return err
	}
	for _, p := range r.allPacks() {
		if !due(p.name) {
			continue
		}
		if err := r.scrubPack(ctx, p); err != nil {
			return err
		}
	}
	everyObject := r.newDamage.Swap(false)
	if err := s.scrubObjects(ctx, r, func(key string) bool { return everyObject || due(key) }, found); err != nil {
		r.newDamage.CompareAndSwap(false, everyObject)
		return err
	}
	state.Next = (state.Next + slots) % scrubSlots
	state.At = began.Add(-(began.Sub(state.At) % turn))
	data, _ = json.Marshal(state) // This type always encodes.
	return r.backend.write(ctx, scrubFile, data)
}

// scrubPack reads each chunk of p that is not known to be damaged.
func (r *repository) scrubPack(ctx context.Context, p *pack) error {
	if err := r.checkIndex(ctx, p); err != nil {
		return err
	}
	var sound []location
	r.mu.RLock()
	for i := range p.entries {
		if _, marked := r.damaged[location{p, i}]; !marked {
			sound = append(sound, location{p, i})
		}
	}
	r.mu.RUnlock()
	for _, span := range spansOf(sound) {
		if _, err := r.readSpan(ctx, span, ignoreChunk); err != nil {
			return err
		}
	}
	return nil
}

// scrubObjects verifies the objects that pick chooses, if r's index lacks some of their chunks.
func (s *Store) scrubObjects(ctx context.Context, r *repository, pick func(string) bool, found map[string]sandbox.Verification) error {
	objects, err := r.backend.list(ctx, objectsDir)
	if err != nil {
		return err
	}
	missing := func(id chunkID) bool {
		_, ok := r.locate(id)
		return !ok
	}
	for key := range objects {
		if !pick(key) {
			continue
		}
		switch m, _, err := r.manifest(ctx, key); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil && !unreadable(err):
			return err
		case err == nil && !slices.ContainsFunc(m.chunks(), missing):
			if _, verified := found[key]; !verified {
				found[key] = sandbox.Verification{}
			}
		default:
			result, err := s.Verify(ctx, key)
			if err != nil {
				return err
			}
			found[key] = result
		}
	}
	return nil
}
