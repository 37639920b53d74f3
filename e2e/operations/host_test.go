//go:build e2e

package operations

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// remount gives dir other mount flags until the test ends.
func remount(t *testing.T, dir string, flags uintptr) {
	t.Helper()
	if err := unix.Mount(dir, dir, "", unix.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	if err := unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|flags, ""); err != nil {
		t.Fatal(err)
	}
}

func TestANoexecDataDirectoryIsRefusedAtOnce(t *testing.T) {
	s := harness.Prepare(t, "")
	remount(t, s.DataDir, unix.MS_NOEXEC)
	for _, command := range []string{"serve", "setup", "doctor"} {
		said, err := s.CLI(command, "--runtime", "gvisor").CombinedOutput()
		if err == nil || !strings.Contains(string(said), "noexec") || !strings.Contains(string(said), "remount,bind,exec") {
			t.Errorf("%s ended with %v, and said:\n%s", command, err, said)
		}
	}
}

func TestANodevDataDirectoryWorks(t *testing.T) {
	s := harness.Prepare(t, "", "--pool-size=0")
	remount(t, s.DataDir, unix.MS_NODEV|unix.MS_NOSUID)
	s.Restart()
	ctx, c := t.Context(), s.Client()
	sb := must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	must(c.PauseSandbox(ctx, sb.ID, v1.PauseRequest{}))
	if got := must(c.Shell(ctx, sb.ID, "head -c 5 /dev/urandom | wc -c; sudo id -u")).Stdout; got != "5\n0\n" {
		t.Errorf("the sandbox printed %q", got)
	}
}

func TestShutdownSuspendsUntilTheNextStart(t *testing.T) {
	s := harness.Start(t)
	ctx, c := t.Context(), s.Client()
	for _, name := range []string{"running", "paused"} {
		must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{Name: name}))
		must(c.Shell(ctx, name, "echo kept >/dev/shm/note; setsid -f sleep 9001 >/dev/null 2>&1"))
	}
	must(c.PauseSandbox(ctx, "paused", v1.PauseRequest{}))
	if said, err := s.CLI("shutdown", "--runtime", "gvisor").CombinedOutput(); err == nil {
		t.Fatalf("a shutdown ran beside the server:\n%s", said)
	}
	s.Stop()
	for range 2 {
		if said, err := s.CLI("shutdown", "--runtime", "gvisor").CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, said)
		}
		if left := s.Machines(); len(left) > 0 {
			t.Fatalf("these machines would hold up the host: %v", left)
		}
	}

	s.Restart()
	harness.Eventually(t, func() error {
		if sb := must(c.Sandbox(ctx, "running")); sb.State != v1.StateRunning {
			return fmt.Errorf("the sandbox is %s", sb.State)
		}
		return nil
	})
	if sb := must(c.Sandbox(ctx, "paused")); sb.State != v1.StateSuspended {
		t.Errorf("the sandbox that its user paused is %s", sb.State)
	}
	if got := must(c.Shell(ctx, "running", "cat /dev/shm/note; pgrep -cx sleep")).Stdout; got != "kept\n1\n" {
		t.Errorf("the sandbox has %q", got)
	}
	if sb := must(c.Sandbox(ctx, "running")); sb.Rewind != nil {
		t.Errorf("the sandbox was rewound: %+v", sb.Rewind)
	}
}

func TestPurgeLeavesWhatIsMountedInside(t *testing.T) {
	s := harness.Prepare(t, "")
	foreign := filepath.Join(s.DataDir, "volumes", "foreign")
	testenv.SmallDisk(t, foreign, 1<<20)
	if err := os.WriteFile(foreign+"/precious", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	said, err := s.CLI("purge", "--yes").CombinedOutput()
	if err == nil || !strings.Contains(string(said), foreign) {
		t.Errorf("the purge ended with %v, and said:\n%s", err, said)
	}
	if _, err := os.Stat(foreign + "/precious"); err != nil {
		t.Error(err)
	}
}
