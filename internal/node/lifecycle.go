package node

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// Create returns a sandbox that can take a command. A failure leaves nothing behind.
func (n *Node) Create(ctx context.Context, launch sandbox.Launch) (_ sandbox.Sandbox, err error) {
	ctx, end := telemetry.Phase(ctx, "create")
	defer end(&err)
	defer n.pools.deferRefills()()
	sb := &launch.Sandbox
	sb.Generation = 1
	sb.RequireVM = sb.RequireVM || launch.RequireVM
	if err := n.primary.checkIsolation(*sb); err != nil {
		return sandbox.Sandbox{}, err
	}
	if err := n.config.Permit(); err != nil {
		return sandbox.Sandbox{}, err
	}
	if err := n.catalog.CheckQuota(ctx, *sb); err != nil {
		return sandbox.Sandbox{}, err
	}
	// This keeps the image from a prune until the sandbox is recorded.
	defer n.config.Images.Hold()()
	if _, err := n.config.Images.Image(ctx, sb.Image); err != nil {
		return sandbox.Sandbox{}, err
	}
	ctx = n.disk.For(ctx, sb.Team, budget.Work)
	if launch.From == nil {
		m, err := n.restorer.fromTemplate(ctx, *sb)
		if err != nil {
			return sandbox.Sandbox{}, err
		}
		return n.sandboxes.insert(ctx, launch, m, noChange)
	}

	if err := n.disk.CheckQuota(ctx, sb.Team, 0); err != nil {
		return sandbox.Sandbox{}, err
	}
	release, err := n.snapshots.hold(ctx, *launch.From)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer release()
	m, cold, err := n.restorer.fromSnapshot(ctx, *sb, *launch.From, false)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	origin := launch.From.OriginOf(sb.ID, 1)
	sb.SnapshotID = origin.ID
	if cold != "" {
		sb.Rewind = rewindTo(origin, cold, true)
	}
	return n.sandboxes.insert(ctx, launch, m, catalog.Change{Snapshots: []sandbox.Snapshot{origin}, Source: launch.From.ID})
}

// insert stores a new sandbox on its activated machine, or destroys the machine.
func (t *sandboxTable) insert(ctx context.Context, launch sandbox.Launch, m *machine, with catalog.Change) (_ sandbox.Sandbox, err error) {
	ctx, end := telemetry.Phase(ctx, "commit")
	defer end(&err)
	// The lock keeps out a request that has seen the record before the table has the machine.
	op, err := t.acquire(ctx, launch.Sandbox.ID)
	if err != nil {
		t.machines.destroy(m)
		return sandbox.Sandbox{}, err
	}
	defer op.end()
	// A drain waits for the locks that are held, and so knows of this sandbox only from here on.
	if err := t.machines.ledger.checkNotDraining(); err != nil {
		t.machines.destroy(m)
		return sandbox.Sandbox{}, err
	}

	sb, now := launch.Sandbox, time.Now()
	op.place(&sb, m, now)
	sb.CreatedAt, sb.StateSince, sb.Deadline = now, now, sandbox.DeadlineAfter(now, launch.Timeout)
	with.Events = append(with.Events, sandbox.Event{At: now, Type: sandbox.EventCreated, Cause: sandbox.CauseRequested})
	if err := t.catalog.InsertSandbox(ctx, sb, with); err != nil {
		t.machines.destroy(m)
		return sandbox.Sandbox{}, err
	}
	op.sb = sb
	op.setMachine(m)
	return sb, nil
}

// Update changes a sandbox's settings. A new network policy is in force when it returns.
func (n *Node) Update(ctx context.Context, id string, update sandbox.Update) (sandbox.Sandbox, error) {
	return n.sandboxes.run(ctx, id, func(ctx context.Context, op *operation) error {
		change := noChange
		if update.Lifecycle != nil || update.Network != nil || update.Labels != nil || update.Name != nil || update.RotateTokens {
			change = withEvent(sandbox.EventUpdated, sandbox.CauseRequested, "")
		}
		if err := op.commit(ctx, func(sb *sandbox.Sandbox) { update.Apply(sb, time.Now()) }, change); err != nil {
			return err
		}
		if update.Network == nil || op.resident == nil || op.resident.networkCut {
			return nil
		}
		return op.resident.machine.applyPolicy(op.sb)
	})
}

// Delete removes a sandbox in any state, with its machine and its unnamed
// snapshots. It aborts an operation on the sandbox that does not end soon.
func (n *Node) Delete(ctx context.Context, id string, cause sandbox.Cause) error {
	stop := n.sandboxes.preempt(id)
	op, err := n.sandboxes.lock(ctx, id)
	stop()
	if err != nil {
		return err
	}
	defer op.end()
	return op.delete(ctx, cause)
}

func (op *operation) delete(ctx context.Context, cause sandbox.Cause) error {
	if err := op.catalog.DeleteSandbox(ctx, op.sb, sandbox.Event{At: time.Now(), Type: sandbox.EventDeleted, Cause: cause}); err != nil {
		return err
	}
	op.gone = true
	op.destroyMachine()
	if op.sb.SnapshotID != "" {
		signal(op.snapshots.collectSoon)
	}
	return nil
}
