package cluster

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestCallsToAgentsShareOneHandshake(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		ids := []string{a.create(), a.create()}
		for i := range 100 {
			id := ids[i%2]
			var output strings.Builder
			stream := must(c.router.Agent(id).StartAttached(t.Context(), agent.CommandSpec{Shell: id}))
			_, err := stream.Copy(t.Context(), &output, io.Discard)
			// A Close that overtakes the stream's own end gives the connection up.
			advance(0)
			stream.Close()
			if err != nil || output.String() != id {
				t.Fatalf("got %q, want %q: %v", output.String(), id, err)
			}
			// A refusal keeps the connection too.
			if _, err := c.router.Agent(id).Command(t.Context(), agent.CommandRef{ID: "unknown"}); sandbox.CodeOf(err) != sandbox.CodeCommandNotFound {
				t.Fatal(err)
			}
		}
		if handshakes := a.listener.accepted.Load(); handshakes != 1 {
			t.Errorf("200 calls took %d handshakes", handshakes)
		}
	})
}

func TestAKeptConnectionIsNotActivity(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		launch := nodetest.Launch()
		launch.Sandbox.Lifecycle.IdleTimeout = 10 * time.Second
		id := must(c.router.Create(t.Context(), launch)).ID
		check(t, c.router.Agent(id).Ping(t.Context()))
		handshakes := a.listener.accepted.Load()

		advance(40 * time.Second)
		if err := c.router.Agent(id).Ping(t.Context()); sandbox.CodeOf(err) != sandbox.CodeSandboxPaused {
			t.Errorf("an idle sandbox gave %v", err)
		}
		if got := a.listener.accepted.Load(); got != handshakes {
			t.Errorf("the connection was not kept: %d more handshakes", got-handshakes)
		}
	})
}

func TestAnAbandonedCallSpoilsNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		slow, other := a.create(), a.create()
		a.Machine(slow).Agent.Hang(wire.OpPing)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := c.router.Agent(slow).Ping(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		a.Machine(slow).Agent.Heal()
		c.expectRunning(other, a, 1)
		c.expectRunning(slow, a, 1)
	})
}
