//go:build full

package microvm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// withoutReflinks returns a directory on a file system that has none.
func withoutReflinks(t *testing.T) string {
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=512m"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestPoolInAFile(t *testing.T) {
	dir := withoutReflinks(t)
	p := poolIn(dir)
	var said strings.Builder
	must(t, p.prepare(t.Context(), 0, &said))
	must(t, p.open(t.Context()))
	if !hostfile.CanReflink(p.snapshots()) || said.Len() > 0 {
		t.Fatalf("the pool has no reflinks: %s", &said)
	}
	if image, err := os.Stat(p.image); err != nil || image.Size() > 512<<20 {
		t.Errorf("the pool can outgrow its file system: %v", err)
	}

	kept := filepath.Join(p.snapshots(), "kept")
	must(t, os.WriteFile(kept, nil, 0o600))
	must(t, Teardown(dir))
	must(t, Teardown(dir))
	if exists(kept) {
		t.Error("the pool is still mounted")
	}
	for range 2 {
		must(t, p.prepare(t.Context(), 0, &said))
		must(t, p.open(t.Context()))
	}
	if !exists(kept) {
		t.Error("the pool lost a file")
	}

	// On a file system with reflinks, no pool is made.
	inner := poolIn(p.snapshots())
	must(t, inner.prepare(t.Context(), 0, &said))
	if check := checkStorage(p.snapshots()); exists(inner.image) || !check.OK {
		t.Errorf("on btrfs the check is %+v", check)
	}
	must(t, Teardown(dir))
	if exists(kept) {
		t.Error("the pool was mounted twice")
	}
}

func TestPoolThatCannotBeMade(t *testing.T) {
	dir, programs := withoutReflinks(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(programs, "mkfs.btrfs"), []byte("#!/bin/sh\necho out of order; exit 1\n"), 0o755))
	t.Setenv("PATH", programs)
	p := poolIn(dir)
	var said strings.Builder
	for range 2 {
		must(t, p.prepare(t.Context(), 0, &said))
		must(t, p.open(t.Context()))
	}
	if strings.Count(said.String(), "copied sparsely") != 1 || !strings.Contains(said.String(), "out of order") {
		t.Errorf("setup said %q", &said)
	}
	if check := checkStorage(dir); check.OK || check.Required || !strings.Contains(check.Detail, "copied") {
		t.Errorf("the check is %+v", check)
	}
	if left, _ := names(dir); len(left) != 1 {
		t.Errorf("the directory holds %v", left)
	}
}
