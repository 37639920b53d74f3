package snapshot

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestFilesOfEveryShapeComeBack(t *testing.T) {
	s := open(t, Config{})
	for i, data := range [][]byte{
		nil, {0}, {1}, noise(1, pageSize-1), noise(2, pageSize+1), noise(3, spanSize), noise(4, 2*packSize+5),
		make([]byte, spanSize+7), bytes.Repeat([]byte{7}, spanSize+maxChunk+1),
		bytes.Repeat(append(noise(5, pageSize), zeroPage[:]...), 600),
	} {
		put(t, s, fmt.Sprint(i), data)
		wantObject(t, s, fmt.Sprint(i), data)
		wantObject(t, open(t, s.cfg), fmt.Sprint(i), data)
	}
}

func TestHolesCostNothingAndStayHoles(t *testing.T) {
	const size, offset = 1 << 40, 1<<39 + 100
	s, in, out := open(t, Config{}), dirWith(t, make([]byte, mib)), t.TempDir()
	f, err := os.OpenFile(filepath.Join(in, "pages"), os.O_WRONLY, 0)
	must(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte("island"), offset)
	must(t, err)
	must(t, f.Truncate(size))

	stats, err := s.Put(t.Context(), "sparse", in)
	must(t, err)
	must(t, s.Get(t.Context(), "sparse", out))
	restored, err := os.Open(filepath.Join(out, "pages"))
	must(t, err)
	defer restored.Close()
	got := make([]byte, 6)
	_, err = restored.ReadAt(got, offset)
	must(t, err)
	var stat syscall.Stat_t
	must(t, syscall.Stat(restored.Name(), &stat))
	if string(got) != "island" || stats.Size != pageSize || stat.Size != size || stat.Blocks*512 > 16*pageSize {
		t.Fatalf("read %q; stored %d bytes; the file has %d bytes in %d blocks", got, stats.Size, stat.Size, stat.Blocks)
	}
}

func TestShiftedPagesAreNotStoredAgain(t *testing.T) {
	s, before := open(t, Config{}), noise(1, 16*mib)
	first := put(t, s, "before", before)
	after := slices.Concat(noise(2, 3*pageSize), before[:8*mib], before[8*mib+5*pageSize:])
	second := put(t, s, "after", after)
	if first.Added < 16*mib || second.Added > mib/2 || second.Size != int64(len(after)) {
		t.Fatalf("first %+v, second %+v", first, second)
	}
	if stored := int64(len(storedBytes(t, s.cfg.Dir))); stored-first.Added-second.Added > 100 {
		t.Fatalf("the store has %d bytes, but reported %d and %d", stored, first.Added, second.Added)
	}
	wantObject(t, s, "after", after)
}

func TestDamagedChunkIsNamedAndThenStoredAnew(t *testing.T) {
	for name, key := range map[string]string{"plain": "", "encrypted": keyFile(t, strings.Repeat("a", 64))} {
		t.Run(name, func(t *testing.T) {
			s, data := open(t, Config{KeyFile: key}), noise(1, mib)
			put(t, s, "old", data)
			id := damage(t, s)
			wantError(t, s.Get(t.Context(), "old", t.TempDir()), sandbox.CodeSnapshotDamaged, id.String())

			put(t, s, "new", data)
			s = open(t, s.cfg) // Which knows both copies, and not which is sound.
			wantObject(t, s, "old", data)
		})
	}
}

func TestAnyDamageToAFileIsReported(t *testing.T) {
	spoilers := map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"truncated": func(b []byte) []byte { return b[:len(b)-10] },
		"magic":     func(b []byte) []byte { b[0] ^= 1; return b },
		"header":    func(b []byte) []byte { b[9] ^= 0x80; return b },
		"index":     func(b []byte) []byte { b[50] ^= 1; return b },
	}
	for _, folder := range []string{objectsDir, packsDir} {
		for name, spoil := range spoilers {
			t.Run(folder+name, func(t *testing.T) {
				s := open(t, Config{})
				put(t, s, "object", noise(1, mib/4))
				paths, err := filepath.Glob(filepath.Join(s.cfg.Dir, folder, "*"))
				must(t, err)
				data, err := os.ReadFile(paths[0])
				must(t, err)
				must(t, os.WriteFile(paths[0], spoil(data), 0o600))
				s = open(t, s.cfg)
				wantError(t, s.Get(t.Context(), "object", t.TempDir()), sandbox.CodeSnapshotDamaged, "object")
				must(t, s.Collect(t.Context(), only("object")))
			})
		}
	}
}

func TestEncryption(t *testing.T) {
	key, data := strings.Repeat("ab", 32), noise(1, pageSize)
	s := open(t, Config{KeyFile: keyFile(t, key)})
	put(t, s, "secret", data)
	name := sha256.Sum256(data)
	for _, telling := range [][]byte{data[100:132], name[:], []byte("pages")} {
		if bytes.Contains(storedBytes(t, s.cfg.Dir), telling) {
			t.Errorf("the store reveals %q", telling)
		}
	}
	asSaved := keyFile(t, "\ufeff"+strings.ToUpper(key)+"\r\n")
	wantObject(t, open(t, Config{Dir: s.cfg.Dir, KeyFile: asSaved}), "secret", data)

	for path, why := range map[string]string{
		"":                                  "no key was given",
		keyFile(t, strings.Repeat("c", 64)): "another key",
		keyFile(t, "hunter2"):               "64 hex digits",
	} {
		_, err := Open(t.Context(), Config{Dir: s.cfg.Dir, KeyFile: path})
		wantError(t, err, sandbox.CodeInvalid, why)
	}

	plain := open(t, Config{})
	put(t, plain, "object", data)
	_, err := Open(t.Context(), Config{Dir: plain.cfg.Dir, KeyFile: asSaved})
	wantError(t, err, sandbox.CodeInvalid, "not encrypted")
	must(t, plain.Collect(t.Context(), only()))
	open(t, Config{Dir: plain.cfg.Dir, KeyFile: asSaved})
}

func TestNewerFormatIsRefused(t *testing.T) {
	s := open(t, Config{})
	put(t, s, "object", []byte("x"))
	must(t, os.WriteFile(filepath.Join(s.cfg.Dir, formatFile), []byte(`{"version":2}`), 0o600))
	_, err := Open(t.Context(), s.cfg)
	wantError(t, err, sandbox.CodeInvalid, "does not know")
}

func TestAPutIsRepeatedAfterItsUploadFailed(t *testing.T) {
	bucket, err := openDirectory(t.TempDir())
	must(t, err)
	s, data := open(t, Config{}), noise(1, mib)
	var outage error
	s.remote = s.newRepository(guarded{bucket, func() error { return outage }})
	put(t, s, "before", noise(2, mib))

	outage = sandbox.Errorf(sandbox.CodeUnavailable, "it is down")
	_, err = s.Put(t.Context(), "origin", dirWith(t, data))
	wantError(t, err, sandbox.CodeUnavailable, "S3")
	outage = nil
	put(t, s, "origin", data)

	other := open(t, Config{})
	other.remote = other.newRepository(bucket)
	wantObject(t, other, "origin", data)
}

func TestPutRefusesWhatItCouldNotGiveBack(t *testing.T) {
	s, dir := open(t, Config{}), dirWith(t, []byte("x"))
	put(t, s, "taken", []byte("first"))
	for _, key := range []string{"taken", "", "../id", ".tmp-1"} {
		if _, err := s.Put(t.Context(), key, dir); err == nil {
			t.Errorf("the key %q was accepted", key)
		}
	}
	must(t, os.Symlink("pages", filepath.Join(dir, "link")))
	if _, err := s.Put(t.Context(), "linked", dir); err == nil {
		t.Error("a symbolic link was accepted")
	}
	wantObject(t, s, "taken", []byte("first"))
}

func BenchmarkStore(b *testing.B) {
	data := noise(1, 128*mib)
	dir := dirWith(b, data)
	run := func(name string, step func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				must(b, step())
			}
		})
	}
	s := open(b, Config{})
	put(b, s, "object", data)
	run("put new", func() error { _, err := open(b, Config{}).Put(b.Context(), "object", dir); return err })
	run("put unchanged", func() error { _, err := s.Put(b.Context(), sandbox.NewID("o"), dir); return err })
	run("get", func() error { return s.Get(b.Context(), "object", b.TempDir()) })
}
