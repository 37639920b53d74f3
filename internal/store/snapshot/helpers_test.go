package snapshot

import (
	"bytes"
	"context"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const mib = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code sandbox.Code, text string) {
	t.Helper()
	if sandbox.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (%s), want %s with %q", err, sandbox.CodeOf(err), code, text)
	}
}

// noise returns bytes that don't compress.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func open(t testing.TB, cfg Config) *Store {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	cfg.Log = slog.New(slog.DiscardHandler)
	s, err := Open(t.Context(), cfg)
	must(t, err)
	return s
}

func keyFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// dirWith returns a directory with one file, "pages".
func dirWith(t testing.TB, data []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "pages"), data, 0o600))
	return dir
}

func put(t testing.TB, s *Store, key string, data []byte) Stats {
	t.Helper()
	stats, err := s.Put(t.Context(), key, dirWith(t, data))
	must(t, err)
	return stats
}

func wantObject(t testing.TB, s *Store, key string, want []byte) {
	t.Helper()
	dir := t.TempDir()
	if err := s.Get(t.Context(), key, dir); err != nil {
		t.Error(err)
	} else if got, err := os.ReadFile(filepath.Join(dir, "pages")); err != nil || !bytes.Equal(got, want) {
		t.Errorf("object %s came back different (%v)", key, err)
	}
}

func only(keys ...string) func(context.Context) (map[string]bool, error) {
	return func(context.Context) (map[string]bool, error) {
		live := map[string]bool{}
		for _, key := range keys {
			live[key] = true
		}
		return live, nil
	}
}

// storedBytes returns the content of every file under dir, joined.
func storedBytes(t *testing.T, dir string) (all []byte) {
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			all = append(all, data...)
		}
		return err
	}))
	return all
}

// damage flips a bit of a chunk in a local store, and returns the chunk's name.
func damage(t *testing.T, s *Store) chunkID {
	p := s.local.allPacks()[0]
	e := p.entries[len(p.entries)/2]
	path := filepath.Join(s.cfg.Dir, packsDir, p.name)
	data, err := os.ReadFile(path)
	must(t, err)
	data[e.offset+e.length/2] ^= 1
	must(t, os.WriteFile(path, data, 0o600))
	return e.id
}

func after(d time.Duration) func() time.Time {
	return func() time.Time { return time.Now().Add(d) }
}
