//go:build full

package state

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv/s3test"
)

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
