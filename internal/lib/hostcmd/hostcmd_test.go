//go:build e2e

package hostcmd_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAProgramCannotChangeSharedMounts(t *testing.T) {
	dir := t.TempDir()
	testenv.SmallDisk(t, dir, 1<<20)
	if err := unix.Mount("", dir, "", unix.MS_SHARED, ""); err != nil {
		t.Fatal(err)
	}
	testenv.SmallDisk(t, dir+"/below", 1<<20)
	mounts := func() string {
		table, err := os.ReadFile("/proc/self/mountinfo")
		if err != nil {
			t.Fatal(err)
		}
		return string(table)
	}
	before := mounts()
	if err := hostcmd.Run(t.Context(), "sh", "-ec", `cd "$0"; umount below; mkdir new; mount -t tmpfs new new`, dir); err != nil {
		t.Fatal(err)
	}
	if after := mounts(); after != before {
		t.Errorf("the mounts were\n%s\nand are\n%s", before, after)
	}
}
