package sandbox

import "time"

const (
	// EndedRetention is how long the record of an ended sandbox is kept.
	EndedRetention = 7 * 24 * time.Hour
	// HungAfter is how many requests for its status in a row a guest may miss before it is checked for a hang.
	HungAfter = 3
	// DisplaceAfter is how long a sandbox must have been idle to give up its memory.
	DisplaceAfter = 5 * time.Second
	// MaxRecoveries is how often a node tries to bring a sandbox back before it waits for a request.
	MaxRecoveries = 10
)

// Step is something that a node does to a sandbox unasked.
type Step string

// The steps, most urgent first.
const (
	// StepHandleDeath saves what is left of a dead machine, and applies [Sandbox.PlanDeath].
	StepHandleDeath Step = "handle_death"
	// StepTimeOut does what Lifecycle.OnTimeout says.
	StepTimeOut Step = "time_out"
	// StepAdopt tries again to take over a machine that an earlier server left.
	StepAdopt Step = "adopt"
	// StepStop freezes a sandbox whose disk is growing past a budget.
	StepStop Step = "stop"
	// StepSync freezes or thaws a machine, as its record says.
	StepSync Step = "sync"
	// StepEndIfHung asks a silent guest once more, and treats more silence as its death.
	StepEndIfHung Step = "end_if_hung"
	// StepSuspend suspends the sandbox for a drain, for its idleness, or to free memory.
	StepSuspend Step = "suspend"
	// StepSnapshot takes a rolling snapshot.
	StepSnapshot Step = "snapshot"
	// StepRecover runs an awaited sandbox again.
	StepRecover Step = "recover"
	// StepDelete deletes a sandbox whose retention is over.
	StepDelete Step = "delete"
)

// MachineStatus is what a node holds of a sandbox's machine.
type MachineStatus int

// The statuses of a machine.
const (
	MachineNone MachineStatus = iota
	MachineAlive
	MachineDead
	// MachineUnadopted is one that an earlier server left, and that this one has not taken over.
	MachineUnadopted
)

// Observation is what a node knows of a sandbox beside its record.
type Observation struct {
	Machine MachineStatus
	// OutOfSync is set if the machine may be frozen while the record says that it runs, or the reverse.
	OutOfSync bool
	// Unanswered counts the requests for its status in a row that the guest has missed.
	Unanswered int
	// Working is set while a call or a command is in progress. LastActive is when the sandbox last did anything.
	Working    bool
	LastActive time.Time

	// Changed is set if the sandbox differs from its last snapshot. That was
	// taken or tried at SnapshotAt, and stopped the guest for Stall.
	Changed    bool
	SnapshotAt time.Time
	Stall      time.Duration
	// Rolling is the node's policy.
	Rolling RollingPolicy

	// MakeRoom is [CauseDrain] or [CauseMemoryPressure] if the node wants this sandbox's machine.
	MakeRoom Cause
	// Outgrown is [CauseStorageQuota] or [CauseDiskFull] if the sandbox's disk has grown when it may not.
	Outgrown Cause
	// MayRecover is set if the node is to bring the sandbox back without waiting
	// for a request. It is not during a drain or a crash loop.
	MayRecover bool
	// Retries has the steps whose last try failed.
	Retries map[Step]Backoff
}

// RollingPolicy says how often a sandbox that keeps changing is snapshotted.
type RollingPolicy struct {
	// Interval is the least time between snapshots. Zero turns them off.
	Interval time.Duration
	// StallBudget is the share of its time that a sandbox may stand still for them.
	StallBudget float64
}

// Plan is what happens next to a sandbox, unless something else changes first.
type Plan struct {
	// Step is empty if nothing ever will.
	Step  Step
	Cause Cause
	// At is when the step is due. It may be in the past.
	At time.Time
	// Backoff has the earlier tries at the same step, if they failed.
	Backoff Backoff
}

// Due reports whether there is a step to take by now.
func (d Plan) Due(now time.Time) bool { return d.Step != "" && !now.Before(d.At) }

// Next decides all that happens to a sandbox unasked. It returns the most
// urgent step that is due, or else the one that will be due first.
func Next(s Sandbox, seen Observation, now time.Time) Plan {
	var next Plan
	for _, d := range candidates(s, seen, now) {
		d.Backoff = seen.Retries[d.Step]
		if d.Step == StepTimeOut && d.Backoff.FailedAt.Before(s.Deadline) {
			d.Backoff = Backoff{} // What failed was an earlier deadline.
		}
		if retryAt := d.Backoff.RetryAt(); retryAt.After(d.At) {
			d.At = retryAt
		}
		if d.Due(now) {
			return d
		}
		if next.Step == "" || d.At.Before(next.At) {
			next = d
		}
	}
	return next
}

// candidates lists the steps that lie ahead of s, most urgent first.
func candidates(s Sandbox, seen Observation, now time.Time) []Plan {
	if seen.Machine == MachineDead {
		return []Plan{{Step: StepHandleDeath}}
	}
	var steps []Plan
	deadline := s.activeDeadline()
	// Without its machine, a resident sandbox can be ended but not suspended.
	canTimeOut := seen.Machine == MachineAlive || !s.State.Resident() || s.Lifecycle.OnTimeout == TimeoutEnd
	if !deadline.IsZero() && canTimeOut {
		steps = append(steps, Plan{Step: StepTimeOut, Cause: CauseTimeout, At: deadline})
		if s.Overdue(now) {
			return steps // No other step may run the sandbox again.
		}
	}
	switch seen.Machine {
	case MachineUnadopted:
		return append(steps, Plan{Step: StepAdopt})
	case MachineAlive:
		return append(steps, stepsWithMachine(s, seen)...)
	default:
		return append(steps, stepsWithoutMachine(s, seen)...)
	}
}

func stepsWithMachine(s Sandbox, seen Observation) (steps []Plan) {
	if seen.Outgrown != "" && s.State == Running {
		return []Plan{{Step: StepStop, Cause: seen.Outgrown}} // Any other step may run the guest.
	}
	if seen.OutOfSync {
		steps = append(steps, Plan{Step: StepSync})
	}
	if s.State == Running && seen.Unanswered >= HungAfter {
		// A snapshot of a guest that is silent would only hang too.
		return append(steps, Plan{Step: StepEndIfHung, Cause: CauseGuestHung})
	}
	if seen.MakeRoom == CauseDrain {
		return append(steps, Plan{Step: StepSuspend, Cause: CauseDrain})
	}
	if timeout := s.Lifecycle.IdleTimeout; timeout > 0 && !seen.Working {
		steps = append(steps, Plan{Step: StepSuspend, Cause: CauseIdle, At: seen.LastActive.Add(timeout)})
	}
	if seen.MakeRoom == CauseMemoryPressure && !seen.Working {
		steps = append(steps, Plan{Step: StepSuspend, Cause: CauseMemoryPressure, At: seen.LastActive.Add(DisplaceAfter)})
	}
	if policy := seen.Rolling; policy.Interval > 0 && s.Lifecycle.RollingSnapshots && s.State == Running && seen.Changed && !seen.OutOfSync {
		wait := policy.Interval
		if policy.StallBudget > 0 {
			wait = max(wait, time.Duration(float64(seen.Stall)/policy.StallBudget))
		}
		steps = append(steps, Plan{Step: StepSnapshot, Cause: CauseSchedule, At: seen.SnapshotAt.Add(wait)})
	}
	return steps
}

func stepsWithoutMachine(s Sandbox, seen Observation) []Plan {
	switch phase := s.Phase(); {
	case s.Awaited() && seen.MayRecover && seen.Retries[StepRecover].Failures < MaxRecoveries:
		return []Plan{{Step: StepRecover}}
	case phase == PhaseDisplaced && s.Lifecycle.IdleTimeout > 0:
		return []Plan{{Step: StepSuspend, Cause: CauseIdle, At: s.StateSince.Add(s.Lifecycle.IdleTimeout)}}
	case phase == PhaseSuspended && s.Lifecycle.Retention > 0:
		return []Plan{{Step: StepDelete, Cause: CauseRetention, At: s.StateSince.Add(s.Lifecycle.Retention)}}
	case phase == PhaseEnded:
		return []Plan{{Step: StepDelete, Cause: CauseRetention, At: s.StateSince.Add(EndedRetention)}}
	default:
		return nil
	}
}

// DueAt returns when time alone calls for a step on a sandbox with no machine,
// or zero if never. The catalog indexes it, so that such sandboxes cost nothing until then.
func (s Sandbox) DueAt() time.Time {
	if s.State.Resident() {
		return time.Time{}
	}
	return Next(s, Observation{}, time.Time{}).At
}
