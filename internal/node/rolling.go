package node

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (r *resident) changeMark() changeMark {
	r.mu.Lock()
	defer r.mu.Unlock()
	return changeMark{changes: r.pulse.status.Changes, diskUsed: r.pulse.status.DiskUsed}
}

// snapshotted notes that all up to mark is in the store.
func (r *resident) snapshotted(snap sandbox.Snapshot, mark changeMark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pulse.snapshotAt, r.pulse.stall, r.pulse.saved = snap.CreatedAt, snap.Stall, mark
}

// rollingDue reports whether r has changed, and has run long enough to afford another stall.
func (r *resident) rollingDue(now time.Time, policy SnapshotPolicy) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.pulse
	if policy.Interval == 0 || !r.record.Lifecycle.RollingSnapshots || r.record.State != sandbox.Running {
		return false
	}
	changed := p.status.Commands > 0 || p.status.Changes != p.saved.changes ||
		p.saved.diskUsed != 0 && p.status.DiskUsed != p.saved.diskUsed ||
		p.cpu-p.saved.cpu > r.machine.runtime.scale(changedCPU)
	return changed && now.Sub(p.snapshotAt) >= max(policy.Interval, time.Duration(float64(p.stall)/policy.StallBudget))
}

// roll takes a rolling snapshot, unless the node is busy with one. A pause,
// checkpoint or delete may interrupt it.
func (op *operation) roll(ctx context.Context) error {
	select {
	case op.rolling <- struct{}{}:
		defer func() { <-op.rolling }()
	default:
		return nil
	}
	r := op.resident
	if !r.rollingDue(op.now(), op.config.Snapshots) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.mu.Lock()
	r.cancelRolling, r.pulse.snapshotAt = cancel, op.now()
	r.mu.Unlock()

	if _, err := op.snapshot(ctx, sandbox.SnapshotRolling, "", sandbox.CauseSchedule); ctx.Err() == nil {
		return err
	}
	return nil
}
