package node

import (
	"context"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// beat is the longest time between readings of a machine's CPU use.
	beat = 5 * time.Second
	// quietBeat is how often the agent of a quiet sandbox is asked for its status.
	quietBeat = 30 * time.Second
	// hungAfter is how many statuses in a row go unanswered before a guest counts as hung.
	hungAfter = 3
	// busyShare is the share of one CPU above which a sandbox is at work.
	busyShare = 0.05
	// changedCPU is the CPU time after which a sandbox counts as changed with no other sign.
	changedCPU = time.Second
	// keptMetrics is half an hour of readings.
	keptMetrics = 360
)

// changeMark tells whether a sandbox has changed between two moments.
type changeMark struct {
	changes, diskUsed int64
	cpu               time.Duration
}

// pulse is what the supervisor knows of a machine. resident.mu guards it.
type pulse struct {
	readAt, askedAt time.Time
	cpu             time.Duration
	status          agent.Status
	unanswered      int
	metrics         []sandbox.Metric

	// snapshotAt is when the last rolling snapshot was taken or tried.
	snapshotAt time.Time
	stall      time.Duration
	saved      changeMark
}

// supervise watches r until it loses its machine.
func (n *Node) supervise(r *resident) {
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.machine.Done():
			// Beginning an operation buries a dead machine.
			n.persist(r, "record a machine's death", func(context.Context, *operation) error { return nil })
			return
		case <-time.After(n.beatOf(r.current())):
		}
		if n.config.Permit() != nil {
			continue
		}
		n.takePulse(r.ctx, r)
		if err := n.tend(r); err != nil && r.ctx.Err() == nil {
			n.log.Error("tend a sandbox", "sandbox", r.id, "error", err)
		}
	}
}

// beatOf shortens the beat for short idle timeouts and snapshot intervals.
func (n *Node) beatOf(sb sandbox.Sandbox) time.Duration {
	shortest := beat
	for _, d := range []time.Duration{sb.Lifecycle.IdleTimeout, n.config.Snapshots.Interval} {
		if d > 0 {
			shortest = min(shortest, max(d/2, 100*time.Millisecond))
		}
	}
	return shortest
}

func (r *resident) cpuTime() time.Duration {
	usage, _ := r.machine.Usage() // A machine that has just died used nothing more.
	return usage.CPU
}

// takePulse records a reading. It leaves the agent of a quiet sandbox asleep.
func (n *Node) takePulse(ctx context.Context, r *resident) {
	now, cpu := n.now(), r.cpuTime()
	r.mu.Lock()
	p := &r.pulse
	share := 0.0
	if elapsed := now.Sub(p.readAt); !p.readAt.IsZero() && elapsed > 0 {
		share = max(float64(cpu-p.cpu)/float64(elapsed), 0)
	}
	p.readAt, p.cpu = now, cpu
	busy := share > busyShare*float64(r.machine.runtime.info.Slowdown) || r.machine.port != nil && r.machine.port.Busy()
	if r.open && (busy || p.status.Commands > 0) {
		r.lastActive = now
	}
	ask := r.open && (r.calls > 0 || !r.lastActive.Before(p.askedAt) || now.Sub(p.askedAt) > quietBeat || p.unanswered > 0)
	r.mu.Unlock()

	if ask {
		_, _ = n.askStatus(ctx, r) // A failure is counted there.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(p.metrics) == keptMetrics {
		p.metrics = slices.Delete(p.metrics, 0, 1)
	}
	size := r.machine.resources
	p.metrics = append(p.metrics, sandbox.Metric{
		At: now, CPUPercent: min(100*share/float64(size.CPUs), 100),
		MemoryUsed: p.status.MemoryUsed, MemoryCache: p.status.MemoryCache, MemoryTotal: int64(size.MemoryMiB) << 20,
		DiskUsed: p.status.DiskUsed, DiskTotal: int64(size.DiskMiB) << 20,
	})
}

// askStatus asks the agent now, and gives up if the machine dies.
func (n *Node) askStatus(ctx context.Context, r *resident) (agent.Status, error) {
	asking, cancel := context.WithTimeout(ctx, r.machine.runtime.scale(n.config.StatusTimeout))
	defer cancel()
	began := n.now()
	status, err := r.machine.agent.Status(asking)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.pulse.status, r.pulse.askedAt, r.pulse.unanswered = status, began, 0
	case r.open && ctx.Err() == nil:
		r.pulse.unanswered++
	}
	return status, err
}

// tend does the one thing, if any, that r's pulse calls for.
func (n *Node) tend(r *resident) error {
	r.mu.Lock()
	hung, idleTimeout := r.pulse.unanswered >= hungAfter, r.record.Lifecycle.IdleTimeout
	r.mu.Unlock()
	switch {
	case hung:
		return n.runIfResident(r, func(ctx context.Context, op *operation) error { return op.endIfHung(ctx) })
	case r.idle(n.now(), idleTimeout):
		return n.runIfResident(r, func(ctx context.Context, op *operation) error {
			return op.suspendIfIdle(ctx, op.sb.Lifecycle.IdleTimeout, sandbox.CauseIdle)
		})
	case r.rollingDue(n.now(), n.config.Snapshots):
		return n.runIfResident(r, func(ctx context.Context, op *operation) error { return op.roll(ctx) })
	}
	return nil
}

// endIfHung asks once more under the lock, where no snapshot can be the reason for silence.
func (op *operation) endIfHung(ctx context.Context) error {
	if op.sb.State != sandbox.Running {
		return nil
	}
	if _, err := op.askStatus(ctx, op.resident); err == nil || ctx.Err() != nil || op.resident.machine.dead() {
		return nil
	}
	return op.bury(ctx, sandbox.Ending{Cause: sandbox.CauseGuestHung, Detail: "the agent stopped answering"})
}

func (r *resident) touch(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastActive = now
}

// idle reports whether nothing has been at work for timeout. Zero is never.
func (r *resident) idle(now time.Time, timeout time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.idleLocked(now, timeout)
}

func (r *resident) idleLocked(now time.Time, timeout time.Duration) bool {
	working := r.calls > 0 || r.pulse.status.Commands > 0 && r.record.State == sandbox.Running
	return timeout > 0 && !working && now.Sub(r.lastActive) >= timeout
}

func (op *operation) suspendIfIdle(ctx context.Context, timeout time.Duration, cause sandbox.Cause) error {
	r := op.resident
	if op.sb.State == sandbox.Running {
		if _, err := op.askStatus(ctx, r); err != nil {
			return err
		}
	}
	// No call may slip in between the decision and the shutting.
	r.mu.Lock()
	idle := r.idleLocked(op.now(), timeout)
	r.open = r.open && !idle
	r.mu.Unlock()
	if !idle {
		return nil
	}
	defer r.touch(op.now()) // After a failure, wait a whole timeout.
	return op.suspend(ctx, sandbox.Pause{}, cause)
}

// Metrics returns a sandbox's recent readings, oldest first.
func (n *Node) Metrics(ctx context.Context, id string) ([]sandbox.Metric, error) {
	r := n.resident(id)
	if r == nil {
		return nil, nil
	}
	if len(r.metrics()) == 0 {
		n.takePulse(ctx, r)
	}
	return r.metrics(), nil
}

func (r *resident) metrics() []sandbox.Metric {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.pulse.metrics)
}
