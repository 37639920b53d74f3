//go:build e2e

package state

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
)

var noRolling = v1.CreateSandboxRequest{Lifecycle: v1.LifecycleSettings{RollingSnapshots: new(false)}}

// wantUnharmed checks that a sandbox has lost nothing, and that it can be suspended and woken.
func (b box) wantUnharmed(note string) {
	b.t.Helper()
	b.wantNote(note)
	b.pause(v1.PauseRequest{})
	b.wantNote(note)
	b.wantMemory("alive")
	if sb := b.get(); sb.Generation != 1 {
		b.t.Fatalf("the sandbox was rewound: %+v", sb.Rewind)
	}
}

// wantSnapshotsFail checks that a checkpoint and a suspend fail with code, and leave the sandbox running.
func (b box) wantSnapshotsFail(code v1.Code) {
	b.t.Helper()
	_, err := b.c.Checkpoint(b.t.Context(), b.ID, v1.CheckpointRequest{})
	wantCode(b.t, err, code)
	_, err = b.c.PauseSandbox(b.t.Context(), b.ID, v1.PauseRequest{})
	wantCode(b.t, err, code)
	if state := b.get().State; state != v1.StateRunning || !b.happened("snapshot_failed", "requested") {
		b.t.Fatalf("the sandbox is %s, or its history has no failure", state)
	}
	b.wantMemory("alive")
}

func bytesUnder(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func TestFullDisk(t *testing.T) {
	s := harness.Prepare(t, "", "--disk-pool-gib=1", "--disk-reserve=64MiB")
	store, work := filepath.Join(s.DataDir, "snapshots"), filepath.Join(s.DataDir, "pool")
	testenv.SmallDisk(t, store, 64<<20)
	s.Restart()
	b := create(t, s, noRolling)
	b.remember("alive")
	b.write("first")
	first := b.checkpoint("")

	for _, disk := range []string{store, work} {
		b.write(disk)
		free := testenv.FillDisk(t, disk)
		b.wantSnapshotsFail(v1.CodeDiskFull)
		free()
	}
	b.wantUnharmed(work)
	b.rollback(first.ID)
	b.wantNote("first")

	check(t, b.c.DeleteSandbox(t.Context(), b.ID))
	eventually(t, "the deleted sandbox's history is gone", func() bool {
		left, _ := filepath.Glob(filepath.Join(work, "gvisor", "snapshots", "[^t]*", "*")) // All but the templates.
		return bytesUnder(store) < 100 && len(left) == 0
	})
}

func TestDamagedChunkIsNamedAndNeverRestored(t *testing.T) {
	s := harness.Start(t, "--snapshot-cache=0")
	b := create(t, s, noRolling)
	b.write("sound")
	sound := b.checkpoint("")
	packs := func() []string {
		paths, err := filepath.Glob(filepath.Join(s.DataDir, "snapshots", "packs", "*"))
		check(t, err)
		return paths
	}
	old := strings.Join(packs(), " ")
	b.write("damaged")
	b.pause(v1.PauseRequest{})
	for _, path := range packs() {
		if !strings.Contains(old, path) {
			data, err := os.ReadFile(path)
			check(t, err)
			data[len(data)-20] ^= 1
			check(t, os.WriteFile(path, data, 0o600))
		}
	}

	_, err := b.c.Shell(t.Context(), b.ID, "true")
	wantCode(t, err, v1.CodeSnapshotDamaged)
	if !regexp.MustCompile(`chunk [0-9a-f]{64}`).MatchString(err.Error()) || b.get().State != v1.StateSuspended {
		t.Fatalf("%v; the sandbox is %s", err, b.get().State)
	}
	b.rollback(sound.ID)
	b.wantNote("sound")
}
