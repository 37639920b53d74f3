//go:build full

// Package microvm tests through a real server what only a microVM does.
package microvm

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/server"
)

func TestMain(m *testing.M) { harness.Main(m) }

// runtime is Firecracker if that is under test, and else QEMU.
func runtime() string {
	if slices.Contains(harness.Runtimes(), "firecracker") {
		return "firecracker"
	}
	return "qemu"
}

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// box is a sandbox under test.
type box struct {
	*v1.Sandbox
	t      *testing.T
	client *client.Client
}

func create(t *testing.T, s *harness.Server) box {
	t.Helper()
	c := s.Client()
	return box{must[*v1.Sandbox](t)(c.CreateSandbox(t.Context(), v1.CreateSandboxRequest{})), t, c}
}

func (b box) sh(script string) string {
	b.t.Helper()
	request := v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"bash", "-c", script}, User: "root"}}
	result := must[*v1.ExecResult](b.t)(b.client.Exec(b.t.Context(), b.ID, request))
	if result.ExitCode != 0 {
		b.t.Fatalf("%s: %+v", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func (b box) await(what string, done func(*v1.Sandbox) bool) *v1.Sandbox {
	b.t.Helper()
	for deadline := time.Now().Add(4 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if now := must[*v1.Sandbox](b.t)(b.client.Sandbox(b.t.Context(), b.ID)); done(now) {
			return now
		}
	}
	b.t.Fatalf("gave up waiting until the sandbox %s", what)
	return nil
}

// signalMonitor signals the one monitor that the server has.
func signalMonitor(t *testing.T, s *harness.Server, signal syscall.Signal) {
	t.Helper()
	config := server.Config{DataDir: must[string](t)(filepath.EvalSymlinks(s.DataDir))}
	parent := must[*cgroup.Parent](t)(cgroup.Open(config.DriverConfig(s.Runtime).Cgroup))
	ids := must[[]string](t)(parent.List())
	if len(ids) != 1 {
		t.Fatalf("the server has the machines %v", ids)
	}
	for _, pid := range must[[]int](t)(parent.Group(ids[0]).Processes()) {
		if err := syscall.Kill(pid, signal); err != nil {
			t.Fatal(err)
		}
	}
}

func TestServer(t *testing.T) {
	s := harness.Start(t, "--runtime", runtime(), "--pool-size", "0", "--blank-machines", "0", "--default-cpus", "1", "--default-memory", "256MiB", "--default-disk", "1GiB")

	t.Run("lives through a fork, a suspension, and the deaths of its server and its monitor", func(t *testing.T) {
		b := create(t, s)
		isolation := map[bool]string{true: "vm", false: "emulated_vm"}[microvm.HardwareVirtualization()]
		if release := b.sh("uname -r"); !strings.HasSuffix(release, "-cloud-amd64") || b.Isolation != isolation || b.Runtime != runtime() {
			t.Errorf("the sandbox runs Linux %s on %s, as a %s", release, b.Runtime, b.Isolation)
		}
		b.sh("echo memory >/run/word")
		fork := must[[]v1.Sandbox](t)(b.client.Fork(t.Context(), b.ID, v1.ForkRequest{}))[0]
		if got := (box{&fork, t, b.client}).sh("cat /run/word; uname -n"); got != "memory\n"+fork.ID {
			t.Errorf("the fork says %q", got)
		}
		if err := b.client.DeleteSandbox(t.Context(), fork.ID); err != nil {
			t.Fatal(err)
		}
		must[*v1.Sandbox](t)(b.client.PauseSandbox(t.Context(), b.ID, v1.PauseRequest{}))
		b.sh("echo disk >/root/word; sync")
		s.Kill()
		s.Restart()
		if got := b.sh("cat /run/word"); got != "memory" {
			t.Errorf("after the server's restart the sandbox says %q", got)
		}

		signalMonitor(t, s, syscall.SIGKILL)
		rewind := b.await("is rewound", func(now *v1.Sandbox) bool { return now.Rewind != nil }).Rewind
		if got := b.sh("cat /root/word; test ! -e /run/word"); got != "disk" || rewind.Cause != "runtime_died" || !rewind.ProcessesLost {
			t.Errorf("after %+v the sandbox says %q", rewind, got)
		}
		if err := b.client.DeleteSandbox(t.Context(), b.ID); err != nil {
			t.Fatal(err)
		}
	})

	ended := func(now *v1.Sandbox) bool { return now.Ending != nil }
	t.Run("records a panic", func(t *testing.T) {
		b := create(t, s)
		_, err := b.client.Shell(t.Context(), b.ID, "echo c | sudo tee /proc/sysrq-trigger")
		if ending := b.await("ends", ended).Ending; err == nil || ending.Cause != "guest_panic" || !strings.Contains(ending.Detail, "sysrq") {
			t.Errorf("the command gave %v, and the sandbox ended with %+v", err, ending)
		}
	})

	t.Run("records a hang, and keeps the disk", func(t *testing.T) {
		b := create(t, s)
		b.sh("echo disk >/root/word; sync")
		s.Flags = append(s.Flags, "--hang-timeout", "100ms")
		s.Stop()
		signalMonitor(t, s, syscall.SIGSTOP)
		s.Restart()
		if ending := b.await("ends", ended).Ending; ending.Cause != "guest_hung" {
			t.Errorf("the sandbox ended with %+v", ending)
		}
		if kept := must[[]v1.Snapshot](t)(client.Collect(b.client.Snapshots(t.Context(), client.SnapshotFilter{Sandbox: b.ID}))); len(kept) == 0 {
			t.Error("no snapshot holds its disk")
		}
	})
}

func TestDoctor(t *testing.T) {
	s := harness.Prepare(t, "")
	doctor := func(flags ...string) (report server.Diagnosis) {
		t.Helper()
		cmd := s.CLI(append([]string{"doctor", "--json"}, flags...)...)
		output, _ := cmd.Output()
		if err := json.Unmarshal(output, &report); err != nil || report.OK != cmd.ProcessState.Success() {
			t.Fatalf("doctor printed %s and ended with %s (%v)", output, cmd.ProcessState, err)
		}
		for _, check := range report.Checks {
			if check.OK != (check.Fix == "") {
				t.Errorf("a fix belongs with a lack alone: %+v", check)
			}
		}
		return report
	}

	report := doctor("--runtime", runtime())
	var names []string
	for _, check := range report.Checks {
		names = append(names, check.Name)
	}
	for _, name := range []string{"KVM", "cgroups", "cloning", "swap", "SMT", "KSM", "network"} {
		if !slices.Contains(names, name) || !report.OK {
			t.Errorf("want a host that passes, with a check of %s: %+v", name, report)
		}
	}
	if report := doctor("--runtime", "qemu", "--kernel", "/no/such/kernel"); report.OK {
		t.Errorf("a missing kernel passed: %+v", report)
	}
	if report := doctor("--runtime", "firecracker", "--firecracker", "/no/such/firecracker"); report.OK {
		t.Errorf("a missing Firecracker passed: %+v", report)
	}
	if report := doctor(); (report.Runtime != "gvisor") != microvm.CheckKVM().OK {
		t.Errorf("auto chose %s: %s", report.Runtime, report.Reason)
	}
	if _, err := os.Stat(filepath.Join(s.DataDir, "pool")); err == nil {
		t.Error("doctor changed the data directory")
	}
}
