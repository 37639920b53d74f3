//go:build full

package snapshot

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/testenv/s3test"
)

// metered counts the bytes read from packs.
type metered struct {
	backend
	bytes atomic.Int64
}

func (b *metered) readAt(ctx context.Context, name string, buf []byte, offset int64) (int, error) {
	n, err := b.backend.readAt(ctx, name, buf, offset)
	b.bytes.Add(int64(n))
	return n, err
}

func TestBucket(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", s3test.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3test.SecretKey)
	s3 := s3test.Start(t)

	t.Run("another store fetches only what it lacks", func(t *testing.T) {
		cfg := Config{URL: s3.URL("fetch"), KeyFile: keyFile(t, strings.Repeat("1", 64))}
		writer, reader := open(t, cfg), open(t, cfg)
		meter := &metered{backend: reader.remote.backend}
		reader.remote.backend = meter
		first := noise(1, 10*mib)
		second := slices.Concat(first, noise(2, mib))
		put(t, writer, "first", first)
		wantObject(t, reader, "first", first)
		put(t, writer, "second", second)
		meter.bytes.Store(0)
		wantObject(t, reader, "second", second)
		if n := meter.bytes.Load(); n < mib || n > 3*mib/2 {
			t.Errorf("fetched %d bytes for a change of 1 MiB", n)
		}
		if stats := put(t, reader, "third", second); stats.Added > mib/16 || !reader.OffHost() {
			t.Errorf("uploaded %d bytes that the bucket had", stats.Added)
		}
		_, err := Open(t.Context(), Config{Dir: t.TempDir(), URL: cfg.URL, KeyFile: keyFile(t, strings.Repeat("2", 64))})
		wantError(t, err, sandbox.CodeInvalid, "another key")
	})

	t.Run("the directory is only a cache", func(t *testing.T) {
		s, data := open(t, Config{URL: s3.URL("cache"), Now: after(cacheAge + time.Hour)}), noise(1, mib)
		put(t, s, "object", data)
		damage(t, s)
		wantObject(t, s, "object", data)
		must(t, s.Collect(t.Context(), only("object")))
		if size := len(storedBytes(t, s.cfg.Dir)); size > 100 {
			t.Errorf("%d bytes are still cached", size)
		}
		wantObject(t, s, "object", data)
		must(t, s.Collect(t.Context(), only()))
		if size := s3.Size("cache/"); size > 100 {
			t.Errorf("%d bytes are left in the bucket", size)
		}
	})

	t.Run("what was stored before the bucket was set stays", func(t *testing.T) {
		s := open(t, Config{})
		put(t, s, "early", []byte("early"))
		s = open(t, Config{Dir: s.cfg.Dir, URL: s3.URL("later"), Now: after(2 * cacheAge)})
		must(t, s.Collect(t.Context(), only("early")))
		wantObject(t, s, "early", []byte("early"))
	})

	t.Run("another's objects go only in a cluster, after a grace", func(t *testing.T) {
		for cluster, clock := range map[string]time.Duration{"": 2 * grace, "c": 0} {
			cfg := Config{URL: s3.URL("others" + cluster), Cluster: cluster, Now: after(clock)}
			put(t, open(t, cfg), "theirs", noise(1, mib))
			must(t, open(t, cfg).Collect(t.Context(), only()))
			wantObject(t, open(t, cfg), "theirs", noise(1, mib))
		}
		must(t, open(t, Config{URL: s3.URL("othersc"), Cluster: "c", Now: after(2 * grace)}).Collect(t.Context(), only()))
		if size := s3.Size("othersc/"); size > 100 {
			t.Errorf("%d bytes are left in the bucket", size)
		}
	})

	t.Run("another installation's bucket is refused", func(t *testing.T) {
		for _, clusters := range [][2]string{{"", "a"}, {"a", ""}, {"b", "a"}} {
			url := s3.URL("owned-" + clusters[0])
			put(t, open(t, Config{URL: url, Cluster: clusters[0]}), "theirs", []byte("theirs"))
			_, err := Open(t.Context(), Config{Dir: t.TempDir(), URL: url, Cluster: clusters[1]})
			wantError(t, err, sandbox.CodeInvalid, "belongs to another installation")
		}
	})

	t.Run("nothing is written or removed without a permit", func(t *testing.T) {
		var lapsed atomic.Bool
		s := open(t, Config{URL: s3.URL("permit"), Cluster: "c", Permit: func() error {
			if lapsed.Load() {
				return sandbox.ErrNotHere
			}
			return nil
		}})
		put(t, s, "before", noise(1, mib))
		size := s3.Size("permit/")
		lapsed.Store(true)
		_, err := s.Put(t.Context(), "during", dirWith(t, noise(2, mib)))
		for _, err := range []error{err, s.Collect(t.Context(), only())} {
			if !errors.Is(err, sandbox.ErrNotHere) || s3.Size("permit/") != size {
				t.Errorf("the bucket went from %d bytes to %d: %v", size, s3.Size("permit/"), err)
			}
		}
		wantObject(t, s, "before", noise(1, mib))
		lapsed.Store(false)
		must(t, s.Collect(t.Context(), only()))
		if size := s3.Size("permit/"); size > 100 {
			t.Errorf("%d bytes are left in the bucket", size)
		}
	})

	t.Run("a copy takes sound chunks from wherever they are, once", func(t *testing.T) {
		from, data := open(t, Config{URL: s3.URL("copy-from")}), noise(1, mib)
		cfg := Config{URL: s3.URL("copy-to"), Cluster: "c"}
		put(t, from, "object", data)
		damage(t, from)
		for range 2 {
			must(t, from.CopyTo(t.Context(), open(t, cfg), "object"))
		}
		wantObject(t, open(t, cfg), "object", data)
		if size := s3.Size("copy-to/"); size > mib+mib/8 {
			t.Errorf("the bucket has %d bytes", size)
		}

		from = open(t, Config{})
		put(t, from, "damaged", noise(2, mib))
		damage(t, from)
		wantError(t, from.CopyTo(t.Context(), open(t, cfg), "damaged"), sandbox.CodeSnapshotDamaged, "checksum")
		encrypted := open(t, Config{URL: s3.URL("copy-key"), KeyFile: keyFile(t, strings.Repeat("1", 64))})
		wantError(t, from.CopyTo(t.Context(), encrypted, "damaged"), sandbox.CodeInternal, "same encryption key")
	})

	t.Run("stores race with no grace for each other's packs", func(t *testing.T) {
		cfg := Config{URL: s3.URL("race"), Now: after(2 * grace)}
		for key, data := range race(t, 10, open(t, cfg), open(t, cfg), open(t, cfg)) {
			wantObject(t, open(t, cfg), key, data)
		}
	})

	t.Run("wrong settings are refused at once", func(t *testing.T) {
		_, err := Open(t.Context(), Config{Dir: t.TempDir(), URL: strings.Replace(s3.URL("x"), "//"+s3test.Bucket, "//user:word@bucket", 1)})
		wantError(t, err, sandbox.CodeInvalid, "holds credentials")
		_, err = Open(t.Context(), Config{Dir: t.TempDir(), URL: s3.URL("x") + "&regoin=x"})
		wantError(t, err, sandbox.CodeInvalid, "regoin")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		_, err = Open(t.Context(), Config{Dir: t.TempDir(), URL: s3.URL("x")})
		wantError(t, err, sandbox.CodeInvalid, "refuses this server")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "")
		_, err = Open(t.Context(), Config{Dir: t.TempDir(), URL: s3.URL("x")})
		wantError(t, err, sandbox.CodeInvalid, "needs AWS_ACCESS_KEY_ID")
	})

	t.Run("the service dies during an upload", func(t *testing.T) {
		s, data := open(t, Config{URL: s3.URL("outage")}), noise(1, mib)
		put(t, s, "before", data)
		s.remote.backend = &interrupted{s.remote.backend, "write", objectsDir, s3.Kill}
		_, err := s.Put(t.Context(), "during", dirWith(t, noise(2, mib)))
		wantError(t, err, sandbox.CodeUnavailable, "S3 service failed")

		s = open(t, s.cfg)
		wantObject(t, s, "before", data)
		wantError(t, s.Collect(t.Context(), only("before")), sandbox.CodeUnavailable, "s3://")
		if size := len(storedBytes(t, s.cfg.Dir)); size > mib+mib/8 {
			t.Errorf("the outage kept %d bytes on the disk", size)
		}

		s3.Restart()
		put(t, s, "after", noise(2, mib))
		fresh := open(t, Config{URL: s.cfg.URL})
		wantObject(t, fresh, "before", data)
		wantObject(t, fresh, "after", noise(2, mib))
	})
}
