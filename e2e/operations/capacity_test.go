//go:build e2e

package operations

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestTeamsTakeTurnsOnAFullHost(t *testing.T) {
	s, ctx := harness.Start(t, "--max-sandboxes", "1", "--pool-size", "0", "--admission-wait", "5m"), t.Context()
	greedy := s.Client()
	must(greedy.CreateTeam(ctx, v1.CreateTeamRequest{Name: "modest"}))
	modest := must(client.New(s.URL, must(greedy.CreateKey(ctx, v1.CreateKeyRequest{Team: "modest"})).Secret))
	holder := must(greedy.CreateSandbox(ctx, v1.CreateSandboxRequest{}))

	admitted := make(chan *v1.Sandbox)
	for waiting, c := range []*client.Client{greedy, greedy, greedy, greedy, modest} {
		go func() { admitted <- must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{})) }()
		harness.Eventually(t, func() error {
			if queued := must(greedy.Nodes(ctx))[0].Queued; queued != waiting+1 {
				return fmt.Errorf("%d requests wait, want %d", queued, waiting+1)
			}
			return nil
		})
	}
	var order []string
	clients := map[string]*client.Client{"default": greedy, "modest": modest}
	for range 5 {
		if err := clients[holder.Team].DeleteSandbox(ctx, holder.ID); err != nil {
			t.Fatal(err)
		}
		holder = <-admitted
		order = append(order, holder.Team)
	}
	if want := []string{"default", "default", "modest", "default", "default"}; !slices.Equal(order, want) {
		t.Errorf("admitted %v, want %v", order, want)
	}
}

func TestMemoryPressureSuspendsTheIdleAndSparesTheBusy(t *testing.T) {
	s, ctx := harness.Start(t, "--host-memory", "600M", "--pool-size", "0"), t.Context()
	c := s.Client()
	const hold = `python -c 'import time; b = b"x" * (280 << 20); open("held", "w"); time.sleep(1000)'`
	idle := must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{Lifecycle: v1.LifecycleSettings{AutoWake: new(false)}}))
	busy := must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	pid := must(c.Shell(ctx, idle.ID, hold+" >/dev/null 2>&1 & until test -e held; do sleep 0.1; done; echo $!")).Stdout
	must(c.StartCommand(ctx, busy.ID, v1.CommandRequest{Command: hold}))

	awaitState(t, c, idle.ID, v1.StateSuspended)
	if got := history(t, c, idle.ID); !slices.Contains(got, "suspended memory_pressure") {
		t.Errorf("the idle sandbox's history is %q", got)
	}
	if got := history(t, c, busy.ID); !slices.Equal(got, []string{"created requested"}) {
		t.Errorf("the busy sandbox's history is %q", got)
	}
	// It did not ask to be paused, so a request wakes it whatever its lifecycle says.
	if got := must(c.Shell(ctx, idle.ID, "pgrep -x python")).Stdout; got != pid {
		t.Errorf("its process is %q, and was %q", got, pid)
	}
}

func TestDrain(t *testing.T) {
	s, ctx := harness.Start(t), t.Context()
	c := s.Client()
	running, paused := must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{})), must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	must(c.PauseSandbox(ctx, paused.ID, v1.PauseRequest{Depth: v1.DepthFreeze}))
	pid := must(c.Shell(ctx, running.ID, "sleep 1000 >/dev/null 2>&1 & echo $!")).Stdout

	for _, reopen := range []func(){func() { must(s.CLI("drain", "--undo").Output()) }, s.Restart} {
		must(s.CLI("drain").Output())
		if got := s.Footprint(); got.Processes != 0 || got.Cgroups != 0 {
			t.Errorf("a drained host holds %+v", got)
		}
		_, err := s.Client(client.WithRetryWindow(1)).CreateSandbox(ctx, v1.CreateSandboxRequest{})
		if v1.CodeOf(err) != v1.CodeNoCapacity || !strings.Contains(err.Error(), "drained") {
			t.Errorf("a create on a drained host: %v", err)
		}
		reopen()
		awaitState(t, c, running.ID, v1.StateRunning)
		if got := must(c.Shell(ctx, running.ID, "pgrep -x sleep")).Stdout; got != pid {
			t.Errorf("the process is %q, and was %q", got, pid)
		}
	}
	if got := must(c.Sandbox(ctx, paused.ID)).State; got != v1.StateSuspended {
		t.Errorf("the sandbox that its user paused is %s", got)
	}
}
