package node_test

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestASandboxKeepsItsStateThroughASuspend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, launch := nodetest.Start(t), nodetest.Launch()
		launch.Timeout, launch.Sandbox.Lifecycle.OnTimeout, launch.Sandbox.Lifecycle.AutoWake = time.Minute, sandbox.TimeoutSuspend, true
		sb, err := e.Create(t.Context(), launch)
		if err != nil {
			t.Fatal(err)
		}
		started, err := e.Agent(sb.ID).Start(t.Context(), agent.CommandSpec{Shell: "sleep 1000"})
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Minute)
		if phase := e.Record(sb.ID).Phase(); phase != sandbox.PhaseSuspended {
			t.Fatalf("after its deadline the sandbox is %s", phase)
		}
		var out strings.Builder
		if _, err := e.Agent(sb.ID).Run(t.Context(), agent.CommandSpec{Shell: "hello"}, &out, io.Discard); err != nil || out.String() != "hello" {
			t.Fatalf("a command printed %q (%v)", &out, err)
		}
		if c, err := e.Agent(sb.ID).Command(t.Context(), agent.CommandRef{ID: started.ID}); err != nil || c.Exit != nil {
			t.Fatalf("the command is %+v (%v)", c, err)
		}
	})
}
