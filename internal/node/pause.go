package node

import (
	"context"
	"errors"
	"time"

	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Pause freezes or suspends a sandbox. changed is false if it was paused that deeply already.
func (n *Node) Pause(ctx context.Context, id string, pause sandbox.Pause) (sb sandbox.Sandbox, changed bool, err error) {
	n.resident(id).interruptRolling()
	sb, err = n.run(ctx, id, func(ctx context.Context, op *operation) error {
		if op.sb.State == sandbox.Suspended && (op.sb.Displaced != "" || op.sb.Recovering) {
			// To its user it was running, and is now to stay paused.
			changed = true
			return op.commit(ctx, func(sb *sandbox.Sandbox) {
				pausedAs(sandbox.Suspended, pause, sb)
				sb.Displaced, sb.Recovering = "", false
			}, happened(sandbox.EventSuspended, sandbox.CauseRequested, op.sb.SnapshotID))
		}
		if op.sb.State == sandbox.Suspended || op.sb.State == sandbox.Frozen && pause.Freeze {
			return nil
		}
		changed = true
		if pause.Freeze {
			return op.freeze(ctx, pause)
		}
		return op.suspend(ctx, pause, sandbox.CauseRequested)
	})
	return sb, changed && err == nil, err
}

func pausedAs(state sandbox.State, pause sandbox.Pause, sb *sandbox.Sandbox) {
	sb.State = state
	if pause.ClearDeadline {
		sb.Deadline = time.Time{}
	}
}

func (op *operation) freeze(ctx context.Context, pause sandbox.Pause) error {
	op.resident.shut()
	err := op.resident.machine.Freeze(ctx)
	if err == nil {
		err = op.commit(ctx, func(sb *sandbox.Sandbox) { pausedAs(sandbox.Frozen, pause, sb) },
			happened(sandbox.EventFrozen, sandbox.CauseRequested, ""))
	}
	if err != nil {
		return errors.Join(err, op.reconcile(ctx))
	}
	return nil
}

// reconcile freezes or thaws the machine as the record says, and lets calls in if it runs.
func (op *operation) reconcile(ctx context.Context) error {
	r := op.resident
	defer op.follow(r, op.sb)
	if ctx = context.WithoutCancel(ctx); op.sb.State == sandbox.Frozen {
		return r.machine.Freeze(ctx)
	}
	return r.machine.Thaw(ctx)
}

// suspend stores the sandbox and destroys its machine. After a failure the sandbox is as it was.
func (op *operation) suspend(ctx context.Context, pause sandbox.Pause, cause sandbox.Cause) (err error) {
	ctx, end := telemetry.Phase(ctx, "suspend")
	defer end(&err)
	r := op.resident
	r.shut()
	c, err := op.capture(ctx, sandbox.SnapshotSuspend, pause.FilesOnly)
	if err == nil {
		defer c.release()
		// What the guest does from here on would be lost.
		err = r.machine.Freeze(ctx)
	}
	if err == nil {
		err = op.keep(ctx, c)
	}
	if err == nil {
		err = op.commit(ctx, func(sb *sandbox.Sandbox) {
			if sb.State == sandbox.Running && (cause == sandbox.CauseDrain || cause == sandbox.CauseMemoryPressure) {
				sb.Displaced = cause
			}
			pausedAs(sandbox.Suspended, pause, sb)
			sb.SnapshotID = c.ID
		}, happened(sandbox.EventSuspended, cause, c.ID, c.Snapshot))
	}
	if err != nil {
		return op.snapshotFailed(ctx, cause, errors.Join(err, op.reconcile(ctx)))
	}
	return nil
}

// Resume makes a sandbox run. changed is false if it was running.
func (n *Node) Resume(ctx context.Context, id string, resume sandbox.Resume) (sb sandbox.Sandbox, changed bool, err error) {
	sb, err = n.run(ctx, id, func(ctx context.Context, op *operation) error {
		if changed = op.sb.State.Paused(); changed {
			return op.resume(ctx, resume, sandbox.CauseRequested)
		}
		if resume.Resources.Or(op.sb.Resources) != op.sb.Resources {
			return sandbox.Errorf(sandbox.CodeConflict, "a running sandbox can't change its size").WithHint("Pause it first.")
		}
		if resume.Timeout == 0 {
			return nil
		}
		extend := sandbox.Update{Timeout: &resume.Timeout, ExtendOnly: true}
		return op.commit(ctx, func(sb *sandbox.Sandbox) { extend.Apply(sb, n.now()) }, noChange)
	})
	return sb, changed && err == nil, err
}

// ensureRunning wakes a paused sandbox if wake is set and its lifecycle allows.
func (op *operation) ensureRunning(ctx context.Context, wake bool) error {
	switch {
	case op.sb.State == sandbox.Running:
		return nil
	case op.sb.State == sandbox.Ended:
		return sandbox.Gone(op.sb.ID, *op.sb.Ending)
	case op.sb.Recovering:
		return op.resume(context.WithoutCancel(ctx), sandbox.Resume{}, op.sb.Rewind.Cause)
	case op.sb.Awaited(), wake && op.sb.WakesOnRequest():
		return op.resume(context.WithoutCancel(ctx), sandbox.Resume{}, sandbox.CauseWoken)
	default:
		return sandbox.Errorf(sandbox.CodeSandboxPaused, "sandbox %s is %s", op.sb.ID, op.sb.State).WithHint("Resume it first.")
	}
}

// resume makes a paused sandbox run.
func (op *operation) resume(ctx context.Context, resume sandbox.Resume, cause sandbox.Cause) error {
	setDeadline := func(sb *sandbox.Sandbox) {
		switch now := op.now(); {
		case resume.Timeout > 0:
			sb.Deadline = now.Add(resume.Timeout)
		case sb.Deadline.IsZero(), sb.Lifecycle.OnTimeout != sandbox.TimeoutEnd && now.After(sb.Deadline):
			sb.Deadline = sandbox.DeadlineAfter(now, sb.Lifecycle.WakeTimeout)
		}
	}
	if op.sb.State == sandbox.Frozen && !resume.Reboot {
		return op.thaw(ctx, setDeadline, cause)
	}
	if op.sb.State == sandbox.Frozen {
		if err := op.suspend(ctx, sandbox.Pause{}, cause); err != nil {
			return err
		}
	}
	return op.revive(ctx, revival{
		snapshotID: op.sb.SnapshotID, reboot: resume.Reboot, resources: resume.Resources, cause: cause, edit: setDeadline,
	})
}

func (op *operation) thaw(ctx context.Context, edit func(*sandbox.Sandbox), cause sandbox.Cause) error {
	r := op.resident
	err := r.machine.Thaw(ctx)
	if err == nil {
		op.syncClock(ctx, r)
		err = op.commit(ctx, func(sb *sandbox.Sandbox) {
			sb.State = sandbox.Running
			edit(sb)
		}, happened(sandbox.EventResumed, cause, ""))
	}
	if err != nil {
		return errors.Join(err, op.reconcile(ctx))
	}
	r.touch(op.now())
	return nil
}

// syncClock corrects a guest that has stood still. gVisor reads the host's clock.
func (n *Node) syncClock(ctx context.Context, r *resident) {
	if r.machine.runtime.info.Isolation == sandbox.IsolationUserKernel {
		return
	}
	if err := r.machine.agent.SyncClock(ctx); err != nil && ctx.Err() == nil {
		n.log.Warn("set a guest's clock", "sandbox", r.id, "error", err)
	}
}
