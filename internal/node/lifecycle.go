package node

import (
	"cmp"
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// retryDelay spaces the tries at something that the node must do unasked.
const retryDelay = 5 * time.Second

// Create returns a sandbox that can take a command. A failure leaves nothing behind.
func (n *Node) Create(ctx context.Context, launch sandbox.Launch) (_ sandbox.Sandbox, err error) {
	ctx, end := telemetry.Phase(ctx, "create")
	defer end(&err)
	defer n.pools.foreground()()
	if launch.RequireVM && n.primary.info.Isolation != sandbox.IsolationVM {
		return sandbox.Sandbox{}, sandbox.NoVM(n.Info())
	}
	if err := cmp.Or(n.config.Permit(), n.catalog.CheckQuota(ctx, launch.Sandbox)); err != nil {
		return sandbox.Sandbox{}, err
	}
	ctx = forTeam(ctx, launch.Sandbox.Team)
	launch.Sandbox.Generation = 1
	if launch.From == nil {
		m, err := n.freshMachine(ctx, launch.Sandbox)
		if err != nil {
			return sandbox.Sandbox{}, err
		}
		return n.insert(ctx, launch, m, catalog.Change{})
	}

	release, err := n.holdSnapshot(ctx, *launch.From)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer release()
	m, cold, err := n.restore(ctx, launch.Sandbox, *launch.From, false)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	origin := originOf(launch.Sandbox.ID, *launch.From)
	launch.Sandbox.SnapshotID = origin.ID
	if cold != "" {
		launch.Sandbox.Rewind = n.rewindTo(origin, cold, true)
	}
	return n.insert(ctx, launch, m, catalog.Change{Snapshots: []sandbox.Snapshot{origin}, Source: launch.From.ID})
}

// insert stores a new sandbox on its activated machine, or destroys the machine.
func (n *Node) insert(ctx context.Context, launch sandbox.Launch, m *machine, with catalog.Change) (_ sandbox.Sandbox, err error) {
	ctx, end := telemetry.Phase(ctx, "commit")
	defer end(&err)
	sb, now := launch.Sandbox, n.now()
	n.place(&sb, m)
	sb.CreatedAt, sb.StateSince, sb.Deadline = now, now, sandbox.DeadlineAfter(now, launch.Timeout)
	with.Events = append(with.Events, sandbox.Event{At: now, Type: sandbox.EventCreated, Cause: sandbox.CauseRequested})

	// The record can be listed before settle has run.
	unlock, err := n.sandboxLocks.Lock(ctx, sb.ID)
	if err == nil {
		defer unlock()
		err = n.catalog.InsertSandbox(ctx, sb, with)
	}
	if err != nil {
		n.destroy(m)
		return sandbox.Sandbox{}, err
	}
	n.settle(sb, m)
	return sb, nil
}

// Update changes a sandbox's settings. A new network policy is in force when it returns.
func (n *Node) Update(ctx context.Context, id string, update sandbox.Update) (sandbox.Sandbox, error) {
	return n.run(ctx, id, func(ctx context.Context, op *operation) error {
		var change catalog.Change
		if update.Lifecycle != nil || update.Network != nil || update.Labels != nil {
			change = happened(sandbox.EventUpdated, sandbox.CauseRequested, "")
		}
		err := op.commit(ctx, func(sb *sandbox.Sandbox) { update.Apply(sb, n.now()) }, change)
		if err == nil && update.Network != nil && op.resident != nil {
			err = op.resident.machine.applyPolicy(op.sb)
		}
		return err
	})
}

// Delete removes a sandbox in any state, with its machine and its unnamed snapshots.
func (n *Node) Delete(ctx context.Context, id string, cause sandbox.Cause) error {
	n.resident(id).interruptRolling()
	op, err := n.lock(ctx, id)
	if err != nil {
		return err
	}
	defer op.end()
	return op.delete(ctx, cause)
}

func (op *operation) delete(ctx context.Context, cause sandbox.Cause) error {
	if err := op.catalog.DeleteSandbox(ctx, op.sb, sandbox.Event{At: op.now(), Type: sandbox.EventDeleted, Cause: cause}); err != nil {
		return err
	}
	op.remove(op.resident)
	if op.sb.SnapshotID != "" {
		signal(op.collectSoon)
	}
	return nil
}

// finish ends the sandbox and keeps its record.
func (op *operation) finish(ctx context.Context, ending sandbox.Ending, last ...sandbox.Snapshot) error {
	return op.commit(ctx, func(sb *sandbox.Sandbox) {
		sb.End(ending, op.now())
		for _, snap := range last {
			sb.SnapshotID = snap.ID
		}
	}, happened(sandbox.EventEnded, ending.Cause, ending.Detail, last...))
}

// meetDeadline does what r's lifecycle says at its deadline, until that succeeds.
func (n *Node) meetDeadline(r *resident) {
	r.interruptRolling()
	n.persist(r, "act at a deadline", func(ctx context.Context, op *operation) error {
		switch action := op.sb.Lifecycle.OnTimeout; {
		case op.sb.Deadline.IsZero():
			return nil
		case n.now().Before(op.sb.Deadline):
			n.follow(r, op.sb)
			return nil
		case action == sandbox.TimeoutEnd:
			return op.finish(ctx, sandbox.Ending{Cause: sandbox.CauseTimeout})
		default:
			return op.suspend(ctx, sandbox.Pause{FilesOnly: action == sandbox.TimeoutSuspendFiles, ClearDeadline: true}, sandbox.CauseTimeout)
		}
	})
}

// persist repeats an operation until it succeeds or r loses its machine.
func (n *Node) persist(r *resident, what string, fn func(context.Context, *operation) error) {
	for delay := retryDelay; r.ctx.Err() == nil; delay = min(2*delay, time.Minute) {
		err := n.runIfResident(r, fn)
		if err == nil {
			return
		}
		n.log.Error(what, "sandbox", r.id, "error", err)
		select {
		case <-time.After(delay):
		case <-r.ctx.Done():
		}
	}
}

// expire ends or deletes a sandbox with no machine whose time has come.
func (n *Node) expire(ctx context.Context, id string) error {
	op, err := n.lock(ctx, id)
	if err != nil {
		return err
	}
	defer op.end()
	switch due := op.sb.DueAt(); {
	case due.IsZero() || n.now().Before(due):
		return nil
	case op.sb.State == sandbox.Suspended && due.Equal(op.sb.Deadline):
		return op.finish(ctx, sandbox.Ending{Cause: sandbox.CauseTimeout})
	default:
		return op.delete(ctx, sandbox.CauseRetention)
	}
}
