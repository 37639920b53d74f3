package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestCollectKeepsWhatIsLiveOrHeld(t *testing.T) {
	s, shared := open(t, Config{}), noise(1, 2*mib)
	put(t, s, "dead", slices.Concat(shared, noise(2, 2*mib)))
	put(t, s, "live", shared)
	put(t, s, "held", noise(3, mib))
	release := s.Hold("held")
	must(t, s.Collect(t.Context(), only("live")))
	wantObject(t, s, "live", shared)
	wantObject(t, s, "held", noise(3, mib))
	wantError(t, s.Get(t.Context(), "dead", t.TempDir()), sandbox.CodeSnapshotDamaged, "missing")
	if size := len(storedBytes(t, s.cfg.Dir)); size > 3*mib+mib/8 {
		t.Errorf("%d bytes are left", size)
	}
	release()
	must(t, s.Collect(t.Context(), only()))
	if size := len(storedBytes(t, s.cfg.Dir)); size > 100 {
		t.Errorf("%d bytes are left of nothing", size)
	}
}

func TestObjectCommittedDuringCollectStays(t *testing.T) {
	s := open(t, Config{})
	must(t, s.Collect(t.Context(), func(context.Context) (map[string]bool, error) {
		put(t, s, "late", []byte("late"))
		return nil, nil
	}))
	wantObject(t, s, "late", []byte("late"))
}

func TestALittleDeletedDataGoesWithinADay(t *testing.T) {
	now, shared, private := time.Now(), noise(1, 4*mib), noise(2, pageSize)
	s := open(t, Config{Now: func() time.Time { return now }})
	put(t, s, "dead", slices.Concat(shared, zeroPage[:], private))
	put(t, s, "live", shared)
	for _, want := range []bool{true, false} {
		must(t, s.Collect(t.Context(), only("live")))
		if got := bytes.Contains(storedBytes(t, s.cfg.Dir), private); got != want {
			t.Fatalf("the deleted page is in the store: %v, want %v", got, want)
		}
		now = now.Add(wasteAge + time.Minute)
	}
	wantObject(t, s, "live", shared)
}

// interrupted runs a function once, just before the first write or removal in a folder.
type interrupted struct {
	backend
	call, folder string
	by           func()
}

func (b *interrupted) reach(call, name string) {
	if call == b.call && strings.HasPrefix(name, b.folder) && b.by != nil {
		by := b.by
		b.by = nil
		by()
	}
}

func (b *interrupted) write(ctx context.Context, name string, data []byte) error {
	b.reach("write", name)
	return b.backend.write(ctx, name, data)
}

func (b *interrupted) remove(ctx context.Context, name string) error {
	b.reach("remove", name)
	return b.backend.remove(ctx, name)
}

func TestWriterAndCollectorMeetAtEveryStep(t *testing.T) {
	data := noise(1, mib)
	t.Run("collected before the manifest is written", func(t *testing.T) {
		s := open(t, Config{})
		put(t, s, "dead", data)
		s.local.backend = &interrupted{s.local.backend, "write", objectsDir, func() { must(t, s.Collect(t.Context(), only())) }}
		put(t, s, "new", data)
		wantObject(t, open(t, s.cfg), "new", data)
	})
	for _, step := range [][2]string{{"write", condemnedDir}, {"remove", packsDir}} {
		t.Run("written before the collector's "+step[0], func(t *testing.T) {
			s := open(t, Config{})
			put(t, s, "dead", data)
			// A second view of the files knows nothing of the collector but what it wrote.
			other := open(t, s.cfg)
			s.local.backend = &interrupted{s.local.backend, step[0], step[1], func() { put(t, other, "new", data) }}
			must(t, s.Collect(t.Context(), only()))
			wantObject(t, open(t, s.cfg), "new", data)
		})
	}
}

// race has each store write, read, drop and collect objects that share most of
// their chunks, and returns those that are live at the end.
func race(t *testing.T, rounds int, stores ...*Store) map[string][]byte {
	var mu sync.Mutex
	objects := map[string][]byte{}
	live := func(ctx context.Context) (map[string]bool, error) {
		mu.Lock()
		defer mu.Unlock()
		return only(slices.Collect(maps.Keys(objects))...)(ctx)
	}
	var wg sync.WaitGroup
	for i, s := range stores {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for round := range rounds {
				key := fmt.Sprintf("o%d-%d", i, round)
				data := slices.Concat(noise(byte(random.IntN(6)), mib/8), noise(byte(random.IntN(6)), mib/8))
				release := s.Hold(key)
				if _, err := s.Put(t.Context(), key, dirWith(t, data)); err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				objects[key] = data
				mu.Unlock()
				release()
				if err := s.Collect(t.Context(), live); err != nil {
					t.Error(err)
				}
				wantObject(t, stores[random.IntN(len(stores))], key, data)
				if round < rounds-1 {
					mu.Lock()
					delete(objects, key)
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	return objects
}

func TestCollectRacesWriters(t *testing.T) {
	s := open(t, Config{})
	for key, data := range race(t, 20, s, s, s) {
		wantObject(t, open(t, s.cfg), key, data)
	}
}
