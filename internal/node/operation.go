package node

import (
	"context"

	"github.com/brig-sandbox/brig/internal/lib/failpoint"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// operation is one change to a sandbox, made under its lock.
type operation struct {
	*Node
	// sb is the record as last committed.
	sb sandbox.Sandbox
	// resident is nil while the sandbox has no machine.
	resident *resident
	end      func()
}

// lock waits for a sandbox's lock and reads its record. The caller calls end.
func (n *Node) lock(ctx context.Context, id string) (*operation, error) {
	unlock, err := n.sandboxLocks.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	op := &operation{Node: n, resident: n.resident(id), end: unlock}
	switch err = n.config.Permit(); {
	case err != nil:
	case op.resident != nil:
		op.sb = op.resident.current()
	default:
		if op.sb, err = n.catalog.Sandbox(ctx, id); err == nil && op.sb.Node != n.config.ID {
			err = sandbox.ErrNotHere
		}
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return op, nil
}

// begin is lock, after which the sandbox's machine is alive if it has one.
func (n *Node) begin(ctx context.Context, id string) (*operation, error) {
	op, err := n.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	if r := op.resident; r != nil && r.machine.dead() {
		err = op.bury(ctx, r.machine.Ending())
	} else if r == nil && op.sb.State.Resident() {
		err = sandbox.Errorf(sandbox.CodeUnavailable, "sandbox %s runs on a machine that this server does not hold", id).
			WithHint("The server's log says why. Try again, or delete the sandbox.")
	}
	if err != nil {
		op.end()
		return nil, err
	}
	return op, nil
}

// run does fn as one operation on a sandbox that has not ended, and returns the
// record after it. Once fn has begun, the end of ctx does not interrupt it.
func (n *Node) run(ctx context.Context, id string, fn func(context.Context, *operation) error) (sandbox.Sandbox, error) {
	op, err := n.begin(ctx, id)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer op.end()
	if op.sb.State == sandbox.Ended {
		return sandbox.Sandbox{}, sandbox.Gone(id, *op.sb.Ending)
	}
	err = fn(context.WithoutCancel(ctx), op)
	return op.sb, err
}

// runIfResident does fn in the background's name, unless r has lost its machine meanwhile.
func (n *Node) runIfResident(r *resident, fn func(context.Context, *operation) error) error {
	op, err := n.begin(r.ctx, r.id)
	if err == nil {
		defer op.end()
		if op.resident == r {
			return fn(n.ctx, op)
		}
	}
	if r.ctx.Err() != nil {
		return nil
	}
	return err
}

// commit is the one place where a record changes. It stores what edit does,
// and removes the machine of a sandbox that is no longer resident.
func (op *operation) commit(ctx context.Context, edit func(*sandbox.Sandbox), with catalog.Change) error {
	now := op.now()
	for i := range with.Events {
		with.Events[i].At = now
	}
	if err := op.config.Permit(); err != nil {
		return err
	}
	sb, err := op.catalog.UpdateSandbox(ctx, op.sb, func(sb *sandbox.Sandbox) {
		before := sb.State
		edit(sb)
		if sb.State != before {
			sb.StateSince = now
		}
		if !sb.State.Resident() {
			sb.Placement = nil
		}
	}, with)
	if err != nil {
		return err
	}
	op.sb = sb
	if r := op.resident; r != nil && (!sb.State.Resident() || sb.Placement.MachineID != r.machine.id) {
		failpoint.Reach("machine-replaced")
		op.remove(r)
		op.resident = nil
	} else if r != nil {
		op.follow(r, sb)
	}
	return nil
}

// happened is a change that stores one event, and the snapshots given.
func happened(what sandbox.EventType, cause sandbox.Cause, detail string, snaps ...sandbox.Snapshot) catalog.Change {
	return catalog.Change{Events: []sandbox.Event{{Type: what, Cause: cause, Detail: detail}}, Snapshots: snaps}
}

// place records in sb that m runs it.
func (n *Node) place(sb *sandbox.Sandbox, m *machine) {
	sb.State, sb.Ending, sb.Node, sb.Placement = sandbox.Running, nil, n.config.ID, m.placement()
	sb.Runtime, sb.Isolation, sb.Resources = m.runtime.info.Stamp.Runtime, m.runtime.info.Isolation, m.resources
	sb.Displaced = ""
	sb.Epoch++
}
