//go:build e2e

package state

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

// TestOneSandboxsLife shares one sandbox between its steps, as an emulated VM is slow to come by.
func TestOneSandboxsLife(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		b := create(t, s, v1.CreateSandboxRequest{})
		b.remember("alive")
		step := func(name string, test func(*testing.T, box)) {
			if !t.Run(name, func(t *testing.T) { test(t, box{t, b.c, b.Sandbox}) }) {
				t.FailNow()
			}
		}
		step("pause", testPause)
		step("attached", testAttached)
		step("rollback", testRollback)
		step("fork", testFork)
		step("reboot", testReboot)
	})
}

func testPause(t *testing.T, b box) {
	for depth, state := range map[string]v1.State{v1.DepthFreeze: v1.StateFrozen, v1.DepthSuspend: v1.StateSuspended} {
		b.write(depth)
		b.pause(v1.PauseRequest{Depth: depth})
		if got := b.get().State; got != state {
			t.Fatalf("the sandbox is %s after a %s", got, depth)
		}
		time.Sleep(time.Second) // For the guest's clock to fall behind.
		b.wantNote(depth)
		b.wantMemory("alive")
		b.wantRightTime()
		if sb := b.get(); sb.State != v1.StateRunning || sb.Generation != 1 || sb.Rewind != nil {
			t.Fatalf("after waking: %+v", sb)
		}
	}
}

// readUntil returns a terminal's output up to the first place where it has text.
func readUntil(t *testing.T, terminal *client.Terminal, text string) (seen string) {
	t.Helper()
	for !strings.Contains(seen, text) {
		event, err := terminal.Next()
		if err != nil {
			t.Fatalf("no %q in %q: %v", text, seen, err)
		}
		seen += string(event.Bytes())
	}
	return seen
}

func testAttached(t *testing.T, b box) {
	ctx := t.Context()
	counter, err := b.c.Stream(ctx, b.ID, v1.CommandRequest{Args: []string{"sh", "-c",
		`i=0; until [ -e /tmp/stop ]; do echo $i; i=$((i+1)); sleep 0.01; done; echo "end $i"`}})
	check(t, err)
	var counted bytes.Buffer
	copied := make(chan error, 1)
	go func() { _, err := counter.Copy(&counted, &counted); copied <- err }()

	shell, err := b.c.StartCommand(ctx, b.ID, v1.CommandRequest{Args: []string{"sh"}, Terminal: &v1.TerminalSize{Cols: 80, Rows: 24}})
	check(t, err)
	terminal, err := b.c.AttachTerminal(ctx, b.ID, shell.ID, v1.Cursor{})
	check(t, err)
	fmt.Fprintln(terminal, `x=6; echo "first $((x*7))"`)
	readUntil(t, terminal, "first 42")

	b.checkpoint("")
	b.checkpoint("")
	fmt.Fprintln(terminal, `echo "second $((x*8))"`)
	if seen := readUntil(t, terminal, "second 48"); strings.Contains(seen, "first") {
		t.Fatalf("the terminal repeated itself: %q", seen)
	}
	terminal.Close()
	b.sh("touch /tmp/stop")
	check(t, <-copied)
	lines := strings.Split(strings.TrimSpace(counted.String()), "\n")
	for i, line := range lines {
		if line != fmt.Sprint(i) && line != fmt.Sprint("end ", i) {
			t.Fatalf("line %d is %q", i, line)
		}
	}

	b.pause(v1.PauseRequest{})
	terminal, err = b.c.AttachTerminal(ctx, b.ID, shell.ID, v1.Cursor{})
	check(t, err)
	defer terminal.Close()
	fmt.Fprintln(terminal, `echo "third $((x*9))"; exit`)
	if seen := readUntil(t, terminal, "third 54"); strings.Count(seen, "first 42") != 1 || strings.Count(seen, "second 48") != 1 {
		t.Fatalf("the scrollback is %q", seen)
	}
}

func testRollback(t *testing.T, b box) {
	ctx, name := t.Context(), "good-"+b.ID
	b.write("good")
	sleeper, err := b.c.StartCommand(ctx, b.ID, v1.CommandRequest{Args: []string{"sleep", "1000"}})
	check(t, err)
	snap := b.checkpoint(name)
	b.write("bad")
	b.sh("rm /run/ask")

	sb := b.rollback(name)
	if sb.ID != b.ID || sb.Generation != 2 || sb.Rewind == nil || sb.Rewind.SnapshotID != snap.ID || sb.Rewind.ProcessesLost || !sb.Rewind.To.Equal(snap.CreatedAt) {
		t.Fatalf("after the rollback: %+v, %+v", sb, sb.Rewind)
	}
	holder, err := client.New(b.c.URL(), b.Token)
	check(t, err)
	box{t, holder, sb}.wantNote("good")
	b.wantMemory("alive")
	_, err = b.c.Attach(ctx, b.ID, sleeper.ID, v1.Cursor{Generation: 1})
	wantCode(t, err, v1.CodeRewound)
	check(t, b.c.KillCommand(ctx, b.ID, sleeper.ID))
	check(t, b.c.DeleteSnapshot(ctx, name))
}

func testFork(t *testing.T, parent box) {
	parent.write("parent")
	const identity = `hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -N16 -tx8 /dev/urandom | tr -d ' '`
	seen := map[string]bool{}
	distinct := func(b box) {
		values := append(strings.Fields(b.sh(identity)), b.Token)
		if len(values) != 5 {
			t.Fatalf("the identity is %q", values)
		}
		for _, value := range values {
			if seen[value] {
				t.Errorf("%s shares %s with another", b.ID, value)
			}
			seen[value] = true
		}
	}
	distinct(parent)

	sandboxes, err := parent.c.Fork(t.Context(), parent.ID, v1.ForkRequest{Count: 2})
	check(t, err)
	if len(sandboxes) != 2 {
		t.Fatalf("got %d forks", len(sandboxes))
	}
	forks := []box{own(t, parent.c, &sandboxes[0]), own(t, parent.c, &sandboxes[1])}
	for _, fork := range forks {
		distinct(fork)
		fork.wantMemory("alive")
		fork.wantRightTime()
		fork.wantNote("parent")
		fork.write(fork.ID)
		if fork.ParentID != parent.ID {
			t.Errorf("the parent is %q", fork.ParentID)
		}
	}
	parent.wantNote("parent")
	forks[0].wantNote(forks[0].ID)

	sibling, err := client.New(parent.c.URL(), forks[0].Token)
	check(t, err)
	if _, err := sibling.Files(forks[1].ID).ReadFile(t.Context(), "/tmp/note"); err == nil {
		t.Error("one fork's token opens another")
	}
	_, err = parent.c.Fork(t.Context(), parent.ID, v1.ForkRequest{Count: 101})
	if code := v1.CodeOf(err); code != v1.CodeInvalid && code != v1.CodeTooLarge {
		t.Errorf("101 forks: %v", err)
	}
}

func testReboot(t *testing.T, b box) {
	b.write("kept")
	b.pause(v1.PauseRequest{})
	sb := b.resume(v1.ResumeRequest{Reboot: true, Size: v1.Size{MemoryMiB: b.MemoryMiB / 2}})
	if sb.MemoryMiB != b.MemoryMiB/2 || sb.Rewind == nil || !sb.Rewind.ProcessesLost || sb.Generation != 3 {
		t.Fatalf("after the reboot: %+v, %+v", sb, sb.Rewind)
	}
	b.wantNote("kept")
	b.wantMemory("")
}

func TestNamedCheckpointsOutliveTheirSandbox(t *testing.T) {
	s := harness.Shared(t)
	b := createTiny(t, s, v1.CreateSandboxRequest{Env: map[string]string{"COLOUR": "teal"}})
	b.remember("alive")
	b.write("named")
	named, unnamed := b.checkpoint("outlives"), b.checkpoint("")
	_, err := b.c.Checkpoint(t.Context(), b.ID, v1.CheckpointRequest{Name: "outlives"})
	wantCode(t, err, v1.CodeAlreadyExists)
	check(t, b.c.DeleteSandbox(t.Context(), b.ID))
	_, err = b.c.Snapshot(t.Context(), unnamed.ID)
	wantCode(t, err, v1.CodeSnapshotNotFound)

	restored := create(t, s, v1.CreateSandboxRequest{Snapshot: "outlives"})
	restored.wantMemory("alive")
	if got := restored.sh("echo $COLOUR"); got != "teal" {
		t.Errorf("COLOUR is %q", got)
	}
	resized := create(t, s, v1.CreateSandboxRequest{Snapshot: named.ID, Size: v1.Size{DiskMiB: b.DiskMiB / 2}})
	if resized.Rewind == nil || !resized.Rewind.ProcessesLost || resized.DiskMiB != b.DiskMiB/2 {
		t.Errorf("at another size: %+v", resized.Sandbox)
	}
	resized.wantMemory("")
	check(t, b.c.DeleteSnapshot(t.Context(), "outlives"))
	for _, copied := range []box{restored, resized} {
		copied.pause(v1.PauseRequest{})
		copied.wantNote("named")
	}
}

func TestSuspendingFilesAlone(t *testing.T) {
	b := createTiny(t, harness.Shared(t), noRolling)
	b.remember("alive")
	b.sh("rm -r /usr/share/doc /etc/issue; echo 1 > /tmp/a; ln /tmp/a /tmp/b; chown 7:8 /tmp/a; chmod 4750 /tmp/a; mkfifo /tmp/c")
	// Twice: the second time, the changes were not made by commands but applied.
	for range 2 {
		b.pause(v1.PauseRequest{FilesOnly: true})
		b.wantMemory("")
		if got := b.sh("test ! -e /usr/share/doc -a ! -e /etc/issue -a -p /tmp/c; stat -c '%%h %%u %%g %%a' /tmp/b"); got != "2 7 8 4750" {
			t.Fatalf("the file came back as %q", got)
		}
	}
}

func TestIdlenessSuspendsOnlyWhatIsNotAtWork(t *testing.T) {
	s := harness.Shared(t)
	req := v1.CreateSandboxRequest{Lifecycle: v1.LifecycleSettings{IdleTimeout: new(v1.SecondsOf(time.Second))}}
	busy := create(t, s, req)
	command, err := busy.c.StartCommand(t.Context(), busy.ID, v1.CommandRequest{Args: []string{"sleep", "1000"}})
	check(t, err)
	// The later sandbox is the clock: by its suspend, the busy one was due too.
	req.Lifecycle.Retention = new(v1.SecondsOf(time.Second))
	idle := create(t, s, req)
	eventually(t, "retention deletes the idle sandbox", func() bool {
		sb, err := idle.c.Sandbox(t.Context(), idle.ID)
		return v1.CodeOf(err) == v1.CodeSandboxNotFound || (err == nil && sb.State == v1.StateEnded)
	})
	if busy.happened("suspended", "idle") {
		t.Fatal("a sandbox was suspended while its command ran")
	}
	check(t, busy.c.KillCommand(t.Context(), busy.ID, command.ID))
	eventually(t, "idleness suspends the sandbox", func() bool { return busy.happened("suspended", "idle") })
}
