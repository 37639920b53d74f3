package node_test

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var errOutage = sandbox.Errorf(sandbox.CodeUnavailable, "the service is down")

// rig is a node in simulated time, whose methods fail the test on an error.
type rig struct {
	*nodetest.Env
	t *testing.T
}

func simulate(t *testing.T, test func(*testing.T, rig), options ...func(*node.Config)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, rig{nodetest.Start(t, options...), t}) })
}

func onVMs(c *node.Config)       { c.Runtime = fakedriver.VM }
func withRolling(c *node.Config) { c.Snapshots.Interval = time.Minute }

// wait lets d pass, and all that is due by then happen.
func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code sandbox.Code) {
	t.Helper()
	if sandbox.CodeOf(err) != code {
		t.Fatalf("got %v (%s), want %s", err, sandbox.CodeOf(err), code)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func timingOut(action sandbox.TimeoutAction) func(*sandbox.Launch) {
	return func(l *sandbox.Launch) { l.Timeout, l.Sandbox.Lifecycle.OnTimeout = 10*time.Second, action }
}

func waking(l *sandbox.Launch) { l.Sandbox.Lifecycle.AutoWake = true }

func idling(l *sandbox.Launch) { l.Sandbox.Lifecycle.IdleTimeout = 20 * time.Second }

func (r rig) create(options ...func(*sandbox.Launch)) (id string) {
	r.t.Helper()
	launch := nodetest.Launch()
	for _, option := range options {
		option(&launch)
	}
	sb, err := r.Create(r.t.Context(), launch)
	check(r.t, err)
	return sb.ID
}

func (r rig) pause(id string, pause sandbox.Pause) {
	r.t.Helper()
	_, _, err := r.Pause(r.t.Context(), id, pause)
	check(r.t, err)
}

func (r rig) resume(id string, resume sandbox.Resume) sandbox.Sandbox {
	r.t.Helper()
	sb, _, err := r.Resume(r.t.Context(), id, resume)
	check(r.t, err)
	return sb
}

func (r rig) checkpoint(id string) sandbox.Snapshot {
	r.t.Helper()
	snap, err := r.Checkpoint(r.t.Context(), id, "")
	check(r.t, err)
	return snap
}

func (r rig) fork(id string) (copyID string) {
	r.t.Helper()
	launch := nodetest.Launch()
	launch.Sandbox.ParentID = id
	forked, err := r.Fork(r.t.Context(), id, []sandbox.Launch{launch})
	check(r.t, err)
	check(r.t, forked[0].Err)
	return forked[0].Sandbox.ID
}

func (r rig) setTimeout(id string, timeout time.Duration) {
	r.t.Helper()
	_, err := r.Update(r.t.Context(), id, sandbox.Update{Timeout: &timeout})
	check(r.t, err)
}

func (r rig) write(id, note string) {
	r.t.Helper()
	_, err := r.Agent(id).Files("").Write(r.t.Context(), "/note", strings.NewReader(note), agent.WriteOptions{})
	check(r.t, err)
}

func (r rig) readNote(guest *agent.Client) (string, error) {
	f, err := guest.Files("").Read(r.t.Context(), "/note", agent.Range{})
	if err != nil {
		return "", err
	}
	defer f.Close()
	note, err := io.ReadAll(f)
	return string(note), err
}

func (r rig) wantNote(id, want string) {
	r.t.Helper()
	note, err := r.readNote(r.Agent(id))
	check(r.t, err)
	equal(r.t, "the note", note, want)
}

// startSleeper starts a command that runs until it is signalled.
func (r rig) startSleeper(id string) agent.CommandRef {
	r.t.Helper()
	started, err := r.Agent(id).Start(r.t.Context(), agent.CommandSpec{Shell: "sleep"})
	check(r.t, err)
	return agent.CommandRef{ID: started.ID}
}

func (r rig) wantProcess(id string, ref agent.CommandRef, alive bool) {
	r.t.Helper()
	_, err := r.Agent(id).Command(r.t.Context(), ref)
	if alive {
		check(r.t, err)
	} else {
		wantCode(r.t, err, sandbox.CodeCommandNotFound)
	}
}

func (r rig) wantPhase(id string, want sandbox.Phase) {
	r.t.Helper()
	equal(r.t, "the phase", r.Record(id).Phase(), want)
}

func (r rig) wantEnding(id string, want sandbox.Cause) {
	r.t.Helper()
	r.wantPhase(id, sandbox.PhaseEnded)
	equal(r.t, "the ending", r.Record(id).Ending.Cause, want)
}

func (r rig) wantDeleted(id string) {
	r.t.Helper()
	_, err := r.Catalog.Sandbox(r.t.Context(), id)
	wantCode(r.t, err, sandbox.CodeSandboxNotFound)
}

// wantStopped checks that a machine has no CPU, and that nothing may leave it.
func (r rig) wantStopped(m *fakedriver.Machine) {
	r.t.Helper()
	policy, open := r.Gateway.Policy(m)
	if !m.Frozen() || open && (policy.Default != sandbox.Deny || len(policy.Rules) > 0) {
		r.t.Fatalf("the machine is frozen: %v, with the policy %+v", m.Frozen(), policy)
	}
}

func (r rig) wantMachines(want int) {
	r.t.Helper()
	equal(r.t, "machines", len(r.Driver.Machines()), want)
	equal(r.t, "links", r.Driver.Links().Count(), want)
}

// history returns a sandbox's events after its creation, each as "type cause".
func (r rig) history(id string) (history []string) {
	r.t.Helper()
	events, err := r.Catalog.Events(r.t.Context(), sandbox.EventQuery{Team: sandbox.DefaultTeam, SandboxID: id})
	check(r.t, err)
	for _, event := range events[1:] {
		history = append(history, string(event.Type)+" "+string(event.Cause))
	}
	return history
}

func (r rig) wantHistory(id string, want ...string) {
	r.t.Helper()
	if got := r.history(id); !slices.Equal(got, want) {
		r.t.Fatalf("the history is %q, want %q", got, want)
	}
}

func (r rig) countSnapshots(id string) int {
	r.t.Helper()
	page, err := r.Catalog.Snapshots(r.t.Context(), sandbox.SnapshotQuery{SandboxID: id})
	check(r.t, err)
	return len(page.Items)
}

func (r rig) pool(image string) sandbox.PoolInfo {
	for _, pool := range r.Info().Pools {
		if pool.Image == image {
			return pool
		}
	}
	return sandbox.PoolInfo{}
}

// inBackground starts call, and returns once it has blocked or finished.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}
