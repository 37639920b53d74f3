//go:build e2e

package hostfs_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRemovalStopsAtMountsAndLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.CopyFS(".", fstest.MapFS{
		"precious/file": {}, "tree/a/deep/file": {}, "tree/m/dir/hidden": {}, "tree/m/file": {}, "tree/z/file": {},
	}))
	precious, err := filepath.Abs("precious")
	must(t, err)
	must(t, os.Symlink(precious, "tree/link"))
	// These are on the tree's own device, so its number does not give them away.
	must(t, unix.Mount(precious, "tree/m/dir", "", unix.MS_BIND, ""))
	must(t, unix.Mount(precious+"/file", "tree/m/file", "", unix.MS_BIND, ""))

	for _, path := range []string{"tree", "tree/m/dir", "tree/m/dir/"} {
		if err := hostfs.RemoveAll(path); !errors.Is(err, hostfs.ErrMounted) {
			t.Errorf("removing %s: %v", path, err)
		}
	}
	if left, _ := filepath.Glob("tree/*"); len(left) != 1 {
		t.Errorf("the tree has %v left", left)
	}
	must(t, errors.Join(unix.Unmount("tree/m/dir", 0), unix.Unmount("tree/m/file", 0)))
	for range 2 {
		must(t, hostfs.RemoveAll("tree"))
	}
	if left, _ := filepath.Glob("*/*"); len(left) != 1 || left[0] != "precious/file" {
		t.Errorf("there is %v left", left)
	}
}
