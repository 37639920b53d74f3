package state

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/s3test"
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

// failpoints is a build of the server that kills itself at the step that it is told.
type failpoints struct {
	*harness.Server
	t   *testing.T
	dir string
}

func startWithFailpoints(t *testing.T, flags ...string) failpoints {
	s, dir := harness.Prepare(t, "", flags...), t.TempDir()
	s.Program += "-failpoints"
	if _, err := os.Stat(s.Program); err != nil {
		t.Fatalf("run `make failpoints` first: %v", err)
	}
	s.Env = []string{"BRIG_TEST_FAILPOINTS=" + dir}
	s.Restart()
	return failpoints{s, t, dir}
}

// dieAt runs trigger, waits until the server has killed itself at step, and starts it again.
func (f failpoints) dieAt(step string, trigger func()) {
	f.t.Helper()
	armed := filepath.Join(f.dir, step)
	check(f.t, os.WriteFile(armed, nil, 0o600))
	trigger()
	eventually(f.t, "the server reaches "+step, func() bool { _, err := os.Stat(armed); return err != nil })
	f.Kill()
	f.Restart()
}

func useS3(t *testing.T) *s3test.Service {
	t.Setenv("AWS_ACCESS_KEY_ID", s3test.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3test.SecretKey)
	return s3test.Start(t)
}

func TestCrashesAndOutagesLoseNothingAcknowledged(t *testing.T) {
	s3, key := useS3(t), filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(key, []byte(strings.Repeat("5a", 32)+"\n"), 0o600))
	s := startWithFailpoints(t, "--snapshot-store", s3.URL("brig"), "--snapshot-key-file", key)
	b := create(t, s.Server, noRolling)
	once := box{t, s.Client(client.WithRetryWindow(0)), b.Sandbox}
	b.remember("alive")
	b.write("first")
	first := b.checkpoint("first")
	if !first.OffHost {
		t.Error("a snapshot in a bucket is not reported as off its host")
	}

	for _, step := range []string{
		"snapshot-captured", "store-packs-written", "store-manifest-written", "store-packs-uploaded", "snapshot-stored", "machine-replaced",
	} {
		t.Log("killed at", step)
		b.write(step)
		s.dieAt(step, func() {
			if _, err := once.c.PauseSandbox(t.Context(), b.ID, v1.PauseRequest{}); err == nil {
				t.Fatal("the suspend was acknowledged")
			}
		})
		if state, committed := b.get().State, step == "machine-replaced"; (state == v1.StateSuspended) != committed {
			t.Fatalf("the sandbox is %s", state)
		}
		b.wantUnharmed(step)
	}

	t.Log("killed in a collection")
	doomed := create(t, s.Server, noRolling)
	doomed.checkpoint("")
	s.dieAt("store-packs-condemned", func() { check(t, b.c.DeleteSandbox(t.Context(), doomed.ID)) })
	b.write("last")
	b.wantUnharmed("last")

	t.Log("the S3 service is down")
	s3.Kill()
	once.wantSnapshotsFail(v1.CodeUnavailable)
	s3.Restart()
	b.pause(v1.PauseRequest{})

	t.Log("only the bucket has the snapshots")
	s.Kill()
	check(t, os.RemoveAll(filepath.Join(s.DataDir, "snapshots")))
	s.Restart()
	b.wantNote("last")
	b.rollback("first")
	b.wantNote("first")
	b.wantMemory("alive")
}

func TestFullDisk(t *testing.T) {
	s := harness.Prepare(t, "")
	store, work := filepath.Join(s.DataDir, "snapshots"), filepath.Join(s.DataDir, "runtimes", "gvisor", "snapshots", "work")
	testenv.SmallDisk(t, store, 64<<20)
	s.Restart()
	b := create(t, s, noRolling)
	testenv.SmallDisk(t, work, 384<<20)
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
	eventually(t, "the deleted sandbox's history is gone", func() bool { return bytesUnder(store)+bytesUnder(work) < 100 })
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
