package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

const (
	// patience is how long a call waits for a node that is restarting, or is about
	// to be declared lost. It is less than the request timeout of E2B's clients.
	patience = 45 * time.Second
	// maxRefusals is how many full nodes one request tries.
	maxRefusals = 3
)

// Router is the [control.Node] of a cluster. It is safe for concurrent use.
type Router struct {
	*Roster
	catalog *catalog.Catalog
	log     *slog.Logger
}

// NewRouter returns a router over the nodes in roster.
func NewRouter(roster *Roster, records *catalog.Catalog, log *slog.Logger) *Router {
	return &Router{roster, records, log}
}

// insist repeats try, for a while, as long as it fails with [sandbox.ErrNotHere].
func (r *Router) insist(ctx context.Context, try func() error) error {
	limit := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(4*pause, 500*time.Millisecond) {
		err := try()
		if !errors.Is(err, sandbox.ErrNotHere) {
			return err
		}
		if time.Now().After(limit) || !sleep(ctx, pause) {
			r.log.Warn("a node does not answer", "error", err)
			return sandbox.ErrNotHere
		}
	}
}

// onAny calls the best node for a demand, and the next best if that is full or away.
func (r *Router) onAny(ctx context.Context, d Demand, call func(peer.Target) error) error {
	return r.insist(ctx, func() (last error) {
		for d.Refused = nil; len(d.Refused) < maxRefusals; {
			to, err := r.Place(d)
			if err != nil {
				return cmp.Or(last, r.explainNoNode(err))
			}
			if last = call(to); sandbox.CodeOf(last) != sandbox.CodeNoCapacity && !errors.Is(last, sandbox.ErrNotHere) {
				break
			}
			d.Refused = append(d.Refused, to.Node)
		}
		return last
	})
}

// explainNoNode makes a request wait if there is no node for it only because one is restarting.
func (r *Router) explainNoNode(err error) error {
	restarting := r.targets(func(l *listing) bool { return !l.Serving && !l.Leaving })
	if sandbox.CodeOf(err) == sandbox.CodeNoCapacity && len(restarting) > 0 {
		return sandbox.ErrNotHere
	}
	return err
}

// waking says what a call would start a sandbox's next machine from.
type waking func(ctx context.Context, sb sandbox.Sandbox) (d Demand, wakes bool, err error)

// demandOf is what a sandbox with no machine needs to carry on where it was.
func (r *Router) demandOf(ctx context.Context, sb sandbox.Sandbox) (Demand, error) {
	d := Demand{Image: sb.Image, Resources: sb.Resources, Near: sb.Node, RequireVM: sb.Isolation == sandbox.IsolationVM}
	if sb.SnapshotID == "" {
		return d, nil
	}
	snap, err := r.catalog.Snapshot(ctx, sb.Team, sb.SnapshotID)
	if err == nil {
		d.From = &snap
	} else if sandbox.CodeOf(err) != sandbox.CodeSnapshotNotFound {
		return d, err
	}
	return d, nil
}

// wakesIf is the waking of a call that resumes a suspended sandbox if may says so.
func (r *Router) wakesIf(may func(sandbox.Sandbox) bool) waking {
	return func(ctx context.Context, sb sandbox.Sandbox) (Demand, bool, error) {
		if sb.State != sandbox.Suspended || !may(sb) {
			return Demand{}, false, nil
		}
		d, err := r.demandOf(ctx, sb)
		return d, true, err
	}
}

// onOwner calls a sandbox's node. If the call would give the sandbox a machine,
// and another node is better for that, the sandbox moves first. wake may be nil.
func (r *Router) onOwner(ctx context.Context, id string, wake waking, call func(peer.Target) error) error {
	var (
		refused []string
		refusal error
	)
	return r.insist(ctx, func() error {
		for {
			sb, err := r.catalog.Sandbox(ctx, id)
			if err != nil {
				return err
			}
			to, err := r.homeOf(ctx, sb, wake, refused)
			if err != nil {
				return cmp.Or(refusal, err)
			}
			if slices.Contains(refused, to.Node) {
				return refusal
			}
			if err = call(to); wake == nil || sandbox.CodeOf(err) != sandbox.CodeNoCapacity || len(refused) == maxRefusals {
				return err
			}
			refused, refusal = append(refused, to.Node), err
		}
	})
}

// homeOf returns a sandbox's node, after moving the sandbox if wake calls for that.
func (r *Router) homeOf(ctx context.Context, sb sandbox.Sandbox, wake waking, refused []string) (peer.Target, error) {
	owner, err := r.target(sb.Node)
	if err != nil || wake == nil || sb.State.Resident() {
		return owner, err
	}
	d, wakes, err := wake(ctx, sb)
	if err != nil || !wakes {
		return owner, err
	}
	d.Refused = refused
	// While the owner is restarting nothing can be taken from it, so the call waits for it.
	best, err := r.Place(d)
	if err != nil || best.Node == owner.Node {
		return owner, nil
	}
	_, err = releaseSandbox.Do(ctx, owner, about[string]{sb.ID, best.Node})
	return best, err
}

// Ready fails if no node takes work.
func (r *Router) Ready(context.Context) error {
	now, d := time.Now(), Demand{}
	if len(r.targets(func(l *listing) bool { return l.open() && l.standing(&d, now)&hasRoom != 0 })) == 0 {
		return sandbox.Errorf(sandbox.CodeNoCapacity, "no node has room for a sandbox")
	}
	return nil
}

// SetDraining gives all that a node has to others and closes it, or opens it again.
func (r *Router) SetDraining(ctx context.Context, node string, draining bool) (sandbox.NodeInfo, error) {
	to, err := r.target(node)
	if err != nil {
		return sandbox.NodeInfo{}, sandbox.NodeNotFound(node)
	}
	info, err := drainNode.Do(ctx, to, draining)
	if err != nil {
		return info, err
	}
	if r.setDraining(node, draining); draining {
		err = r.handOver(ctx, to)
	}
	return info, err
}
