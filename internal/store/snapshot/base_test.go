//go:build e2e

package snapshot

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// liveDisk is a file that changes, and is cloned for each object.
type liveDisk struct {
	*testing.T
	store   *Store
	dir     string
	file    *os.File
	content []byte
}

func newLiveDisk(t *testing.T, size int) *liveDisk {
	d := &liveDisk{T: t, store: open(t, Config{}), dir: testenv.CloningDir(t), content: make([]byte, size)}
	var err error
	d.file, err = os.Create(filepath.Join(d.dir, "live"))
	must(t, err)
	t.Cleanup(func() { _ = d.file.Close() })
	must(t, d.file.Truncate(int64(size)))
	d.write(0, noise(0, size/4*3))
	return d
}

func (d *liveDisk) write(offset int, data []byte) {
	n := copy(d.content[offset:], data)
	_, err := d.file.WriteAt(data[:n], int64(offset))
	must(d, err)
}

func (d *liveDisk) base(key string) *Base {
	base := d.store.OpenBase(key, filepath.Join(d.dir, key))
	d.Cleanup(base.Close)
	return base
}

func (d *liveDisk) put(key, baseKey string) Stats {
	dir := filepath.Join(d.dir, key)
	must(d, os.Mkdir(dir, 0o700))
	must(d, reflink.CloneFile(d.file, filepath.Join(dir, "pages")))
	stats, err := d.store.PutChanges(d.Context(), key, dir, d.base(baseKey))
	must(d, err)
	wantObject(d, d.store, key, d.content)
	return stats
}

func TestOnlyChangesAreReadAndFetched(t *testing.T) {
	const size, slack = 16 << 20, 2 << 20
	d, random := newLiveDisk(t, size), rand.New(rand.NewPCG(1, 0))
	if stats := d.put("0", "none"); stats.Read < size/4*3 {
		t.Fatalf("the first object was stored by reading %d bytes", stats.Read)
	}
	for round := 1; round <= 30; round++ {
		before := bytes.Clone(d.content)
		for range random.IntN(3) {
			offset, length := random.IntN(size), 1+random.IntN(1<<random.IntN(18))
			switch random.IntN(4) {
			case 0:
				must(t, unix.Fallocate(int(d.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(length)))
				clear(d.content[offset:min(offset+length, size)])
			case 1:
				d.write(offset, make([]byte, length))
			default:
				d.write(offset, noise(byte(round), length))
			}
		}
		key, last := fmt.Sprint(round), fmt.Sprint(round-1)
		if stats := d.put(key, last); stats.Read > slack {
			t.Fatalf("round %d read %d bytes", round, stats.Read)
		}

		dir, err := os.MkdirTemp(d.dir, "")
		must(t, err)
		must(t, d.store.GetChanges(t.Context(), last, dir, d.base(key), func(fetched int64) error {
			if fetched > slack {
				return fmt.Errorf("round %d fetches %d bytes", round, fetched)
			}
			return nil
		}))
		if got, err := os.ReadFile(filepath.Join(dir, "pages")); err != nil || !bytes.Equal(got, before) {
			t.Fatalf("round %d: the object before came back different (%v)", round, err)
		}
	}
}

func TestAnObjectOutlastsItsBase(t *testing.T) {
	d := newLiveDisk(t, 4<<20)
	d.put("first", "none")
	damage(t, d.store)
	if err := d.store.Get(t.Context(), "first", t.TempDir()); err == nil {
		t.Fatal("the damage was not found")
	}
	if stats := d.put("healed", "first"); stats.Read == 0 || stats.Read > maxChunk {
		t.Errorf("one damaged chunk was stored again by reading %d bytes", stats.Read)
	}

	// A Put may be repeated without its base, though that would cut the file elsewhere.
	d.write(1<<20, []byte("edit"))
	d.put("edited", "healed")
	must(t, d.store.Collect(t.Context(), only("edited")))
	_, err := d.store.Put(t.Context(), "edited", filepath.Join(d.dir, "edited"))
	must(t, err)

	must(t, d.store.KeepBase(t.Context(), "edited", filepath.Join(d.dir, "edited")))
	d.write(2<<20, []byte("edit"))
	d.put("kept", "edited")
	must(t, d.store.Collect(t.Context(), only("kept")))
	if stats := d.put("after", "edited"); stats.Read > 4*maxChunk {
		t.Errorf("with a base that was kept, %d bytes were read", stats.Read)
	}
	must(t, d.store.Collect(t.Context(), only()))
	d.put("alone", "edited")
}
