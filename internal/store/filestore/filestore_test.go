package filestore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestWhatOneNodeSharesAnotherFetches(t *testing.T) {
	ctx, here, there := t.Context(), t.TempDir(), t.TempDir()
	records := must(catalog.Open(ctx, filepath.Join(t.TempDir(), "catalog.db")))
	defer records.Close()
	objects := must(snapshot.Open(ctx, snapshot.Config{Dir: t.TempDir()}))
	giver, taker := New(records, objects), New(records, objects)

	must(0, errors.Join(os.Mkdir(here+"/tree", 0o755), os.WriteFile(here+"/tree/program", []byte("content"), 0o755), os.Symlink("program", here+"/tree/link")))
	if err := taker.Fetch(ctx, Build, "tree", there+"/tree", fs.ModeDir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("what nobody shared gave %v", err)
	}
	for range 2 {
		must(0, errors.Join(giver.Share(ctx, Build, "tree", here+"/tree"), giver.Share(ctx, Layer, "file", here+"/tree/program")))
		must(0, errors.Join(taker.Fetch(ctx, Build, "tree", there+"/tree", fs.ModeDir), taker.Fetch(ctx, Layer, "file", there+"/file", 0o400)))
	}
	for name, mode := range map[string]fs.FileMode{"/file": 0o400, "/tree/link": must(os.Stat(here + "/tree/program")).Mode()} {
		if got := must(os.Stat(there + name)).Mode(); got != mode || string(must(os.ReadFile(there+name))) != "content" {
			t.Errorf("%s came back different, with the mode %v", name, got)
		}
	}
	if len(must(os.ReadDir(here))) != 1 || len(must(os.ReadDir(here+"/tree"))) != 2 || len(must(os.ReadDir(there))) != 2 {
		t.Error("work files were left behind")
	}

	// Only a name that is of the kind, unwanted and long unused expires.
	for _, name := range []string{"layer/unwanted", "layer/wanted", "root/unwanted"} {
		must(0, records.PutSharedFile(ctx, name, name, time.Now().Add(-2*keptUnused)))
	}
	must(0, taker.Expire(ctx, Layer, map[string]bool{"wanted": true}))
	if live := must(records.ObjectsInUse(ctx)); len(live) != 4 || live["layer/unwanted"] {
		t.Errorf("the live objects are %v", live)
	}
}
