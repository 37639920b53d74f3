//go:build e2e

package diskpool_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sizeOf(t *testing.T, dir string) (total, free int64) {
	var fs unix.Statfs_t
	must(t, unix.Statfs(dir, &fs))
	return int64(fs.Blocks) * fs.Bsize, int64(fs.Bavail) * fs.Bsize
}

func onSmallDisk(t *testing.T) (p *diskpool.Pool, host string) {
	host = t.TempDir()
	testenv.SmallExt4(t, host, 1200<<20)
	p = diskpool.In(host)
	must(t, p.Create(t.Context(), 0))
	t.Cleanup(func() { must(t, p.Detach()) })
	must(t, p.Open(t.Context(), 0))
	return p, host
}

func TestAPoolClonesKeepsItsFilesAndGrows(t *testing.T) {
	p, host := onSmallDisk(t)
	if total, _ := sizeOf(t, p.Dir); !reflink.Supported(p.Dir) || reflink.Supported(host) || total > 1<<30 {
		t.Fatalf("the pool has %d bytes, and clones: %t", total, reflink.Supported(p.Dir))
	}
	path := filepath.Join(p.Dir, "kept")
	inUse, err := os.Create(path)
	must(t, err)
	must(t, p.Close())
	_, err = os.Stat(path)
	must(t, err)
	must(t, inUse.Close())
	must(t, p.Close())
	if _, err := os.Stat(path); err == nil {
		t.Fatal("a pool that nothing uses is still mounted")
	}

	must(t, p.Open(t.Context(), 64<<30))
	_, err = os.Stat(path)
	must(t, err)
	if total, _ := sizeOf(t, p.Dir); total < 63<<30 || max(p.Unwritten(), -p.Unwritten()) > 4<<20 {
		t.Errorf("the grown pool has %d bytes, of which %d are unwritten", total, p.Unwritten())
	}
}

func TestTheHostKnowsWhatThePoolWillTakeAndGetsItBack(t *testing.T) {
	p, host := onSmallDisk(t)
	_, before := sizeOf(t, host)
	wantTaken := func(when string, mib int64) {
		t.Helper()
		if _, free := sizeOf(t, host); (before-free+max(p.Unwritten(), 0)+16<<20)>>25 != mib>>5 {
			t.Errorf("%s the host has lost %d MiB, and %d are unwritten", when, (before-free)>>20, p.Unwritten()>>20)
		}
	}
	f, err := os.Create(filepath.Join(p.Dir, "file"))
	must(t, err)
	must(t, f.Truncate(1<<30))
	_, err = f.Write(bytes.Repeat([]byte("x"), 128<<20))
	must(t, err)
	wantTaken("after a write", 128)
	must(t, f.Sync())
	wantTaken("after a sync", 128)
	must(t, f.Close())
	must(t, os.Remove(f.Name()))
	for range 1000 {
		if _, free := sizeOf(t, host); before-free < 16<<20 {
			break
		}
		time.Sleep(10 * time.Millisecond)
		p.Release(t.Context())
	}
	wantTaken("after a removal", 0)
}

func TestAPoolThatCannotBeMadeLeavesNothing(t *testing.T) {
	dir, programs := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(programs, "mkfs.xfs"), []byte("#!/bin/sh\necho out of order; exit 1\n"), 0o755))
	t.Setenv("PATH", programs)
	err := diskpool.In(dir).Create(t.Context(), 0)
	if left, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), "out of order") || len(left) > 0 {
		t.Errorf("got %v, and the directory holds %v", err, left)
	}
}
