package cluster

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/node/local"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template"
)

// Parts is what a member answers calls with.
type Parts struct {
	Node      local.Node
	Builder   control.Builder
	Transfer  control.Transfer
	Templates *template.Store
}

// Handler answers the calls of the cluster's other processes.
func (m *Member) Handler(parts Parts) http.Handler {
	server := peer.NewServer(m.config.ID)
	routes := server.For(peer.Control)
	drainNode.Handle(routes, m.setLeaving)
	m.serveSandboxes(routes, parts.Node)
	serveTemplates(routes, parts)
	m.serveVolumes(routes)
	mountVolume.Handle(server.For(peer.Node), m.serveMount)
	return server
}

// on adapts a method that takes an id and one more argument.
func on[In, Out any](method func(context.Context, string, In) (Out, error)) func(context.Context, about[In]) (Out, error) {
	return func(ctx context.Context, in about[In]) (Out, error) { return method(ctx, in.ID, in.With) }
}

func (m *Member) serveSandboxes(routes peer.Routes, n local.Node) {
	createSandbox.Handle(routes, n.Create)
	updateSandbox.Handle(routes, on(n.Update))
	checkpointSandbox.Handle(routes, on(n.Checkpoint))
	rollbackSandbox.Handle(routes, on(n.Rollback))
	readDecisions.Handle(routes, on(n.Decisions))
	runAwaited.Handle(routes, func(ctx context.Context, _ none) (none, error) { return none{}, n.RunAwaited(ctx) })
	readMetrics.Handle(routes, func(ctx context.Context, in about[none]) ([]sandbox.Metric, error) { return n.Metrics(ctx, in.ID) })
	deleteSandbox.Handle(routes, func(ctx context.Context, in about[sandbox.Cause]) (none, error) {
		return none{}, n.Delete(ctx, in.ID, in.With)
	})
	releaseSandbox.Handle(routes, func(ctx context.Context, in about[string]) (none, error) {
		return none{}, n.Release(ctx, in.ID, in.With)
	})
	pauseSandbox.Handle(routes, func(ctx context.Context, in about[sandbox.Pause]) (out transition, err error) {
		out.Sandbox, out.Changed, err = n.Pause(ctx, in.ID, in.With)
		return out, err
	})
	resumeSandbox.Handle(routes, func(ctx context.Context, in about[sandbox.Resume]) (out transition, err error) {
		out.Sandbox, out.Changed, err = n.Resume(ctx, in.ID, in.With)
		return out, err
	})
	forkSandbox.Handle(routes, func(ctx context.Context, in about[[]sandbox.Launch]) (out []forked, err error) {
		copies, err := n.Fork(ctx, in.ID, in.With)
		for _, made := range copies {
			out = append(out, forked{made.Sandbox, peer.FailureOf(made.Err)})
		}
		return out, err
	})
	reachAgent.Handle(routes, func(ctx context.Context, in about[agent.Use], accept peer.Accept[int64]) error {
		if err := m.Permit(); err != nil {
			return err
		}
		guest, err := n.Transport(in.ID).Acquire(ctx, in.With)
		if err != nil {
			return err
		}
		defer guest.Release(false)
		// A connection that is used again still has the deadlines of its last call.
		if err := guest.SetDeadline(time.Time{}); err != nil {
			return sandbox.ErrNotHere
		}
		caller, err := accept(ctx, guest.Generation())
		if err == nil {
			splice(relay.Guard(caller, m.Permit), guest)
		}
		return err
	})
}

// splice copies both ways until either ends, and closes both. Neither protocol that it carries has a half-close.
func splice(a, b io.ReadWriteCloser) {
	carry := func(to, from io.ReadWriteCloser) {
		_, _ = io.Copy(to, from) // Each end learns of a failure from the close.
		_, _ = to.Close(), from.Close()
	}
	var other sync.WaitGroup
	other.Go(func() { carry(a, b) })
	carry(b, a)
	other.Wait()
}
