package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/internal/lib/diskpool"
)

// SmallDisk mounts a file system of the given size on dir until the test ends.
func SmallDisk(t testing.TB, dir string, size int64) {
	t.Helper()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=0700", size)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

// FillDisk uses up a [SmallDisk], and returns a function that frees it again.
func FillDisk(t testing.TB, dir string) (free func()) {
	t.Helper()
	requireSmall(t, dir)
	path := filepath.Join(dir, "ballast")
	ballast, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer ballast.Close()
	// Others may free room meanwhile.
	for block := make([]byte, 1<<20); err == nil; {
		_, err = ballast.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling %s: %v", dir, err)
	}
	return func() {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
}

func requireSmall(t testing.TB, dir string) {
	t.Helper()
	var stat syscall.Statfs_t
	if err := syscall.Statfs(dir, &stat); err != nil {
		t.Fatal(err)
	}
	if int64(stat.Blocks)*stat.Bsize > 2<<30 {
		t.Fatalf("%s is not a small disk", dir)
	}
}

// SmallExt4 is [SmallDisk] for files that must not count as their writer's memory.
func SmallExt4(t testing.TB, dir string, size int64) {
	t.Helper()
	image := filepath.Join(t.TempDir(), "ext4")
	script := `mkfs.ext4 -q -m 0 -E lazy_itable_init,lazy_journal_init "$1" "$2"k && mount -o loop,noinit_itable,discard "$1" "$3"`
	if output, err := exec.Command("sh", "-c", script, "sh", image, fmt.Sprint(size>>10), dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

// CloningDir returns an empty directory in which files can be cloned. It is in a disk pool that lasts until the test ends.
func CloningDir(t testing.TB) string {
	t.Helper()
	pool := diskpool.In(t.TempDir())
	if err := pool.Create(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = pool.Detach() })
	dir, err := os.MkdirTemp(pool.Dir, "")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
