package cluster

import (
	"context"
	"net"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// ask makes a call on the node of the sandbox that it is about.
func ask[In, Out any](ctx context.Context, r *Router, call peer.Call[about[In], Out], id string, in In, wake waking) (out Out, err error) {
	err = r.onOwner(ctx, id, wake, func(to peer.Target) error {
		out, err = call.Do(ctx, to, about[In]{id, in})
		return err
	})
	return out, err
}

// askAny makes a call on the best node for a demand.
func askAny[In, Out any](ctx context.Context, r *Router, call peer.Call[In, Out], d Demand, in In) (out Out, err error) {
	err = r.onAny(ctx, d, func(to peer.Target) error {
		out, err = call.Do(ctx, to, in)
		return err
	})
	return out, err
}

// Create places a sandbox.
func (r *Router) Create(ctx context.Context, launch sandbox.Launch) (sandbox.Sandbox, error) {
	d := Demand{Image: launch.Sandbox.Image, Resources: launch.Sandbox.Resources, From: launch.From, RequireVM: launch.RequireVM}
	return askAny(ctx, r, createSandbox, d, launch)
}

// Update implements [control.Node].
func (r *Router) Update(ctx context.Context, id string, update sandbox.Update) (sandbox.Sandbox, error) {
	return ask(ctx, r, updateSandbox, id, update, nil)
}

// Delete implements [control.Node].
func (r *Router) Delete(ctx context.Context, id string, cause sandbox.Cause) error {
	_, err := ask(ctx, r, deleteSandbox, id, cause, nil)
	return err
}

// Pause implements [control.Node].
func (r *Router) Pause(ctx context.Context, id string, pause sandbox.Pause) (sandbox.Sandbox, bool, error) {
	out, err := ask(ctx, r, pauseSandbox, id, pause, nil)
	return out.Sandbox, out.Changed, err
}

// Resume runs a suspended sandbox on its own node if that has room, and otherwise on another.
func (r *Router) Resume(ctx context.Context, id string, resume sandbox.Resume) (sandbox.Sandbox, bool, error) {
	out, err := ask(ctx, r, resumeSandbox, id, resume, func(ctx context.Context, sb sandbox.Sandbox) (Demand, bool, error) {
		d, err := r.demandOf(ctx, sb)
		d.Resources = resume.Resources.Or(d.Resources)
		return d, sb.State == sandbox.Suspended, err
	})
	return out.Sandbox, out.Changed, err
}

// Checkpoint implements [control.Node].
func (r *Router) Checkpoint(ctx context.Context, id, name string) (sandbox.Snapshot, error) {
	return ask(ctx, r, checkpointSandbox, id, name, r.wakesIf(func(sb sandbox.Sandbox) bool { return sb.SnapshotID == "" }))
}

// Rollback implements [control.Node].
func (r *Router) Rollback(ctx context.Context, id string, to sandbox.Snapshot) (sandbox.Sandbox, error) {
	return ask(ctx, r, rollbackSandbox, id, to, func(ctx context.Context, sb sandbox.Sandbox) (Demand, bool, error) {
		d, err := r.demandOf(ctx, sb)
		d.From, d.Resources = &to, to.Resources
		return d, true, err
	})
}

// Fork makes every copy on the parent's node.
func (r *Router) Fork(ctx context.Context, id string, copies []sandbox.Launch) (all []sandbox.Forked, err error) {
	out, err := ask(ctx, r, forkSandbox, id, copies, r.wakesIf(sandbox.Sandbox.WakesOnRequest))
	for _, made := range out {
		all = append(all, sandbox.Forked{Sandbox: made.Sandbox, Err: made.Failure.Err()})
	}
	return all, err
}

// Metrics implements [control.Node].
func (r *Router) Metrics(ctx context.Context, id string) ([]sandbox.Metric, error) {
	return ask(ctx, r, readMetrics, id, none{}, nil)
}

// Decisions reads what the sandbox's present node has logged.
func (r *Router) Decisions(ctx context.Context, id string, seq int64) ([]sandbox.Decision, error) {
	return ask(ctx, r, readDecisions, id, seq, nil)
}

// Agent implements [control.Node].
func (r *Router) Agent(id string) *agent.Client { return agent.NewClient(agentRoute{r, id}) }

type agentRoute struct {
	router *Router
	id     string
}

// Acquire implements [agent.Transport].
func (a agentRoute) Acquire(ctx context.Context, use agent.Use) (agent.Conn, error) {
	var conn agentConn
	wake := a.router.wakesIf(func(sb sandbox.Sandbox) bool { return sb.Awaited() || use.Wake && sb.WakesOnRequest() })
	err := a.router.onOwner(ctx, a.id, wake, func(to peer.Target) (err error) {
		conn.generation, conn.Conn, err = reachAgent.Open(ctx, to, about[agent.Use]{a.id, use})
		return err
	})
	if sandbox.CodeOf(err) == sandbox.CodeSandboxNotFound {
		return nil, sandbox.Gone(a.id, sandbox.Ending{Cause: sandbox.CauseDeleted})
	}
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// agentConn is never used again: its node counts the call as work for as long as it is open.
type agentConn struct {
	net.Conn
	generation int64
}

func (c agentConn) Generation() int64 { return c.generation }

func (c agentConn) Release(bool) { c.Close() }
