package snapshot

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func wantVerified(t *testing.T, s *Store, key string, want sandbox.Verification) {
	t.Helper()
	if got, err := s.Verify(t.Context(), key); err != nil || got != want {
		t.Fatalf("verifying %s found %+v (%v), want %+v", key, got, err, want)
	}
}

// withBucket returns a store whose bucket is another store's directory, and that store.
func withBucket(t *testing.T) (s, bucket *Store) {
	s, bucket = open(t, Config{}), open(t, Config{})
	s.remote = s.newRepository(bucket.local.backend)
	return s, bucket
}

func TestDamageIsRememberedAcrossARestart(t *testing.T) {
	s, data := open(t, Config{}), noise(1, mib)
	put(t, s, "old", data)
	damage(t, s)
	wantError(t, s.Get(t.Context(), "old", t.TempDir()), sandbox.CodeSnapshotDamaged, "chunk")

	s = open(t, s.cfg)
	if count := s.DamagedChunks(); count != 1 {
		t.Errorf("after a restart %d chunks count as damaged", count)
	}
	wantVerified(t, s, "old", sandbox.Verification{Lost: 1})
	s = open(t, s.cfg)
	put(t, s, "new", data)
	wantObject(t, open(t, s.cfg), "new", data)
	wantVerified(t, s, "old", sandbox.Verification{})
	if count := s.DamagedChunks(); count != 0 {
		t.Errorf("%d chunks still count as damaged", count)
	}
}

func TestAPackThatIsPutBackIsUsedAgain(t *testing.T) {
	s, data := open(t, Config{}), noise(1, mib)
	put(t, s, "object", data)
	damage(t, s)
	wantVerified(t, s, "object", sandbox.Verification{Lost: 1})
	damage(t, s) // The same bit again.
	wantObject(t, s, "object", data)
}

func TestTheHostAndTheBucketHealEachOther(t *testing.T) {
	s, bucket := withBucket(t)
	data := noise(1, mib)
	put(t, s, "object", data)
	damage(t, s)
	wantObject(t, s, "object", data)
	wantObject(t, open(t, s.cfg), "object", data)

	bucket = open(t, bucket.cfg)
	must(t, bucket.loadLocal(t.Context()))
	damage(t, bucket)
	wantVerified(t, s, "object", sandbox.Verification{Repaired: 1})
	wantObject(t, open(t, bucket.cfg), "object", data)
}

func TestAScrubReadsEverythingOnceInItsPeriod(t *testing.T) {
	const period = 7 * 24 * time.Hour
	s := open(t, Config{})
	put(t, s, "damaged", noise(1, mib))
	damage(t, s)
	put(t, s, "sound", noise(2, mib))
	lost := map[string]int{}
	for day := range 8 {
		s = open(t, s.cfg) // Its place outlasts a restart.
		s.local.now = after(time.Duration(day) * (period/7 + time.Hour))
		found, err := s.Scrub(t.Context(), period, false)
		must(t, err)
		if day == 0 && len(found) > 0 {
			t.Errorf("before anything was due it read %v", found)
		}
		for key, verification := range found {
			lost[key] = max(lost[key], verification.Lost)
		}
	}
	if len(lost) != 2 || lost["damaged"] != 1 || lost["sound"] != 0 {
		t.Errorf("the lost chunks are %v", lost)
	}
}

func TestAPackWithADamagedIndexGoesOnceNoObjectCouldNeedIt(t *testing.T) {
	s, data := open(t, Config{}), noise(1, mib)
	put(t, s, "old", data)
	path := filepath.Join(s.cfg.Dir, packsDir, s.local.allPacks()[0].name)
	must(t, os.Truncate(path, 10))
	for _, healed := range []bool{false, true} {
		if s = open(t, s.cfg); healed {
			put(t, s, "new", data)
		}
		must(t, s.Collect(t.Context(), only("old")))
		if _, err := os.Stat(path); os.IsNotExist(err) != healed {
			t.Errorf("with the object healed (%t), the pack: %v", healed, err)
		}
	}
	wantObject(t, s, "old", data)
}
