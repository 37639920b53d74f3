package node

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/failpoint"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

var noChange catalog.Change

// operation is one change to a sandbox. It holds the sandbox's lock until end
// is called, so all of its methods run under that lock.
type operation struct {
	*base
	table     *sandboxTable
	machines  *machineRunner
	restorer  *restorer
	snapshots *snapshotStorage

	id string
	// sb is the record as last committed.
	sb sandbox.Sandbox
	// resident is nil while this server holds no machine of the sandbox's.
	resident *resident

	// ctx outlives the request that began the operation. Only abort ends it.
	ctx   context.Context
	abort context.CancelCauseFunc
	// cancelRolling is set during a rolling snapshot. table.mu guards it.
	cancelRolling context.CancelFunc
	// stopsGuest is set once the guest stands still for the rest of the operation.
	stopsGuest atomic.Bool
	unlock     func()

	// retrying is set if the supervisor's last try at this step failed, which the history has already.
	retrying bool
	// gone is set if the sandbox has been deleted, or is another node's.
	gone bool
	// crashLoop is set if the sandbox died again just after a recovery.
	crashLoop bool
}

// end tells the sandbox's supervisor what has changed, and releases the lock.
func (op *operation) end() {
	switch {
	case op.gone:
		op.table.supervisors.update(op.id, sandbox.Sandbox{}, false)
	case op.sb.ID != "":
		op.table.supervisors.update(op.id, op.sb, op.crashLoop)
	}
	op.table.mu.Lock()
	delete(op.table.holders, op.id)
	op.table.mu.Unlock()
	op.abort(nil)
	op.unlock()
}

// explain replaces the error of an operation that was aborted.
func (op *operation) explain(err error) error {
	if err != nil && op.ctx.Err() != nil {
		return context.Cause(op.ctx)
	}
	return err
}

// load reads the record of a sandbox that is this node's to change.
func (op *operation) load(ctx context.Context) error {
	if err := op.config.Permit(); err != nil {
		return err
	}
	if op.resident != nil {
		return nil
	}
	sb, err := op.catalog.Sandbox(ctx, op.id)
	if err != nil {
		op.gone = sandbox.CodeOf(err) == sandbox.CodeSandboxNotFound
		return err
	}
	if sb.Node != op.config.ID {
		op.gone = true
		return sandbox.ErrNotHere
	}
	op.sb = sb
	return nil
}

// catchUp takes the supervisor's steps that a request must not overtake.
func (op *operation) catchUp(ctx context.Context) error {
	switch {
	case op.resident != nil && op.resident.machine.dead():
		return op.handleDeath(ctx)
	case op.resident != nil:
		return nil
	case op.sb.State.Resident():
		return sandbox.Errorf(sandbox.CodeUnavailable, "sandbox %s runs on a machine that this server does not hold", op.id).
			WithHint("The server's log says why. Try again, or delete the sandbox.")
	case op.sb.Overdue(time.Now()):
		return op.timeOut(ctx)
	default:
		return nil
	}
}

// commit is the one place where a record changes. It stores what edit does,
// and destroys a machine that the record no longer names.
func (op *operation) commit(ctx context.Context, edit func(*sandbox.Sandbox), with catalog.Change) error {
	now := time.Now()
	for i := range with.Events {
		with.Events[i].At = now
	}
	if err := op.config.Permit(); err != nil {
		return err
	}
	sb, err := op.catalog.UpdateSandbox(ctx, op.sb, edit, with)
	if err != nil {
		return err
	}
	if old := op.sb.Placement; old != nil && (sb.Placement == nil || sb.Placement.MachineID != old.MachineID) {
		failpoint.Reach("machine-replaced")
		op.destroyMachine()
	}
	op.sb = sb
	if op.resident != nil {
		op.resident.setRecord(sb)
	}
	return nil
}

// record adds to the sandbox's history and leaves it as it is.
func (op *operation) record(ctx context.Context, change catalog.Change) error {
	return op.commit(ctx, func(*sandbox.Sandbox) {}, change)
}

// setMachine makes m the sandbox's machine, as its record says already, and lets calls in.
func (op *operation) setMachine(m *machine) {
	r := newResident(op.tasks.ctx, op.sb, m)
	op.resident = r
	op.table.mu.Lock()
	op.table.residents[op.id] = r
	op.table.mu.Unlock()
	op.machines.guard.watch(m, op.sb.Team, op.id, op.table.stopWhenOutgrown(r))
	watcher := &monitor{base: op.base, supervisors: op.table.supervisors, resident: r}
	op.tasks.spawn(func(context.Context) { watcher.run(r.ctx) })
}

// destroyMachine destroys the machine that op.sb names, adopted or not.
func (op *operation) destroyMachine() {
	switch {
	case op.resident != nil:
		op.table.forget(op.resident)
		op.machines.destroy(op.resident.machine)
		op.resident = nil
	case op.sb.State.Resident():
		op.machines.destroyUnadopted(op.sb)
	}
}

// place records in sb that m runs it.
func (op *operation) place(sb *sandbox.Sandbox, m *machine, now time.Time) {
	sb.MarkRunning(now)
	sb.Node, sb.Placement, sb.Resources = op.config.ID, m.placement(), m.resources
	sb.Runtime, sb.Isolation = m.runtime.info.Stamp.Runtime, m.runtime.info.Isolation
	sb.Epoch++
}

// withEvent is a change that stores one event, and the snapshots given.
func withEvent(what sandbox.EventType, cause sandbox.Cause, detail string, snaps ...sandbox.Snapshot) catalog.Change {
	return catalog.Change{Events: []sandbox.Event{{Type: what, Cause: cause, Detail: detail}}, Snapshots: snaps}
}

// userMessage returns what a user may be told of err.
func userMessage(err error) string {
	if shown, ok := errors.AsType[*sandbox.Error](err); ok {
		return shown.Message
	}
	return "the server's log has the cause"
}
