package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// adopt tries again to take over the machine that an earlier server left.
func (op *operation) adopt(ctx context.Context) error {
	m, err := op.machines.adopt(ctx, op.sb)
	if err != nil {
		return err
	}
	op.setMachine(m)
	return nil
}

// endIfHung asks once more under the lock, where no snapshot can be the reason for silence.
func (op *operation) endIfHung(ctx context.Context) error {
	m := op.resident.machine
	if err := op.resident.readStatus(ctx); err == nil || ctx.Err() != nil || m.dead() {
		return ctx.Err()
	}
	m.markHung("the agent stopped answering")
	return nil
}

// endFrozenIfHung follows a failed call that was to thaw or replace a frozen sandbox's machine.
// The supervisor never asks a frozen sandbox's agent.
func (op *operation) endFrozenIfHung(failure error) {
	if op.sb.State == sandbox.Frozen && errors.Is(failure, errNoAnswer) {
		_ = op.endIfHung(op.ctx) // It fails only if the operation is aborted.
	}
}

// handleDeath saves the disk of the sandbox's dead machine, and records what
// [sandbox.Sandbox.PlanDeath] decides. After a failure the machine stays, and
// its disk with it, for another try.
func (op *operation) handleDeath(ctx context.Context) error {
	r := op.resident
	err := op.recordDeath(ctx, r.machine.ending())
	if err != nil && !r.machine.exited() && !r.networkCut {
		return errors.Join(err, op.stop())
	}
	return err
}

func (op *operation) recordDeath(ctx context.Context, ending sandbox.Ending) error {
	var (
		disk   *sandbox.Snapshot
		change catalog.Change
	)
	switch c, err := op.salvage(ctx); {
	case err == nil:
		defer c.release()
		disk, change.Snapshots = &c.Snapshot, []sandbox.Snapshot{c.Snapshot}
	case !errors.Is(err, driver.ErrNoDisk):
		return op.snapshotFailed(ctx, ending.Cause, fmt.Errorf("save the disk of a dead machine: %w", err))
	}

	find := func(id string) (sandbox.Snapshot, error) { return op.catalog.Snapshot(ctx, op.sb.Team, id) }
	death, err := op.sb.PlanDeath(ending, disk, find, time.Now())
	if err != nil {
		return err
	}
	change.Events = []sandbox.Event{death.Event()}
	if err := op.commit(ctx, death.Apply, change); err != nil {
		return err
	}
	op.log.Warn("a machine died", "sandbox", op.id, "cause", ending.String())
	op.crashLoop = death.CrashLoop
	return nil
}

// salvage stores the disk of a dead machine.
func (op *operation) salvage(ctx context.Context) (*captured, error) {
	m := op.resident.machine
	c, err := op.newCapture(sandbox.SnapshotSuspend)
	if err != nil {
		return nil, err
	}
	c.DiskOnly, c.Stamp = true, m.runtime.info.Stamp
	if err := m.salvage(ctx, c.dir); err != nil {
		c.release()
		return nil, err
	}
	if err := op.snapshots.store(op.disk.For(ctx, op.sb.Team, budget.Rescue), c); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}
