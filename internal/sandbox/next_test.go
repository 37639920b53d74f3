package sandbox

import (
	"math/rand/v2"
	"testing"
	"time"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func in(d time.Duration) time.Time { return now.Add(d) }

// inPhase returns a sandbox that has just entered phase.
func inPhase(phase Phase) Sandbox {
	s := Sandbox{State: State(phase), StateSince: now, Lifecycle: Lifecycle{OnTimeout: TimeoutEnd}}
	switch phase {
	case PhaseRecovering:
		s.State, s.Recovering = Suspended, true
	case PhaseDrained:
		s.State, s.Displaced = Suspended, CauseDrain
	case PhaseDisplaced:
		s.State, s.Displaced = Suspended, CauseMemoryPressure
	}
	return s
}

var phases = []Phase{PhaseRunning, PhaseFrozen, PhaseSuspended, PhaseRecovering, PhaseDrained, PhaseDisplaced, PhaseEnded}

func failed(step Step, failures int, at time.Time) map[Step]Backoff {
	return map[Step]Backoff{step: {Failures: failures, FailedAt: at}}
}

func TestNext(t *testing.T) {
	const minute = time.Minute
	var (
		ends     = Lifecycle{OnTimeout: TimeoutEnd}
		suspends = Lifecycle{OnTimeout: TimeoutSuspend}
		idles    = Lifecycle{IdleTimeout: minute}
		rolls    = Lifecycle{RollingSnapshots: true}
		policy   = RollingPolicy{Interval: minute, StallBudget: 0.01}
	)
	for name, c := range map[string]struct {
		phase     Phase
		lifecycle Lifecycle
		deadline  time.Time
		seen      Observation
		want      Plan
	}{
		"nothing is due": {phase: PhaseRunning, seen: Observation{Machine: MachineAlive}},
		"a death comes before a deadline": {
			PhaseRunning, ends, in(-minute), Observation{Machine: MachineDead}, Plan{Step: StepHandleDeath},
		},
		"a deadline comes before a hang and a drain": {
			PhaseRunning, ends, now, Observation{Machine: MachineAlive, Unanswered: HungAfter, MakeRoom: CauseDrain},
			Plan{Step: StepTimeOut, Cause: CauseTimeout, At: now},
		},
		"nothing thaws a sandbox whose deadline is backing off": {
			PhaseRunning, suspends, in(-minute), Observation{Machine: MachineAlive, OutOfSync: true, Retries: failed(StepTimeOut, 3, now)},
			Plan{Step: StepTimeOut, Cause: CauseTimeout, At: in(4 * time.Second), Backoff: Backoff{3, now}},
		},
		"a new deadline does not inherit a back-off": {
			PhaseRunning, suspends, now, Observation{Machine: MachineAlive, Retries: failed(StepTimeOut, 9, in(-time.Second))},
			Plan{Step: StepTimeOut, Cause: CauseTimeout, At: now},
		},
		"a silent guest is checked before it is drained": {
			phase: PhaseRunning, seen: Observation{Machine: MachineAlive, Unanswered: HungAfter, MakeRoom: CauseDrain},
			want: Plan{Step: StepEndIfHung, Cause: CauseGuestHung},
		},
		"a frozen guest is not hung": {phase: PhaseFrozen, seen: Observation{Machine: MachineAlive, Unanswered: HungAfter}},
		"a drain takes a sandbox at work": {
			phase: PhaseRunning, seen: Observation{Machine: MachineAlive, Working: true, MakeRoom: CauseDrain},
			want: Plan{Step: StepSuspend, Cause: CauseDrain},
		},
		"idleness and pressure spare one": {
			phase: PhaseRunning, lifecycle: idles, seen: Observation{Machine: MachineAlive, Working: true, MakeRoom: CauseMemoryPressure},
		},
		"pressure comes sooner than idleness": {
			phase: PhaseRunning, lifecycle: idles, seen: Observation{Machine: MachineAlive, LastActive: now, MakeRoom: CauseMemoryPressure},
			want: Plan{Step: StepSuspend, Cause: CauseMemoryPressure, At: in(DisplaceAfter)},
		},
		"a long stall delays the next snapshot": {
			phase: PhaseRunning, lifecycle: rolls,
			seen: Observation{Machine: MachineAlive, Changed: true, SnapshotAt: now, Stall: 2 * time.Second, Rolling: policy},
			want: Plan{Step: StepSnapshot, Cause: CauseSchedule, At: in(200 * time.Second)},
		},
		"a step that backs off lets the next one pass": {
			phase: PhaseRunning, lifecycle: Lifecycle{IdleTimeout: minute, RollingSnapshots: true},
			seen: Observation{Machine: MachineAlive, Changed: true, SnapshotAt: in(-minute), Rolling: policy, Retries: failed(StepSuspend, 1, now)},
			want: Plan{Step: StepSnapshot, Cause: CauseSchedule, At: now},
		},
		"a machine that is not held can't be suspended": {
			PhaseRunning, suspends, now, Observation{Machine: MachineUnadopted}, Plan{Step: StepAdopt},
		},
		"but it can be ended": {
			PhaseRunning, ends, now, Observation{Machine: MachineUnadopted}, Plan{Step: StepTimeOut, Cause: CauseTimeout, At: now},
		},
		"a drained sandbox comes back": {phase: PhaseDrained, seen: Observation{MayRecover: true}, want: Plan{Step: StepRecover}},
		"a displaced one waits":        {phase: PhaseDisplaced, seen: Observation{MayRecover: true}},
		"recoveries are counted":       {phase: PhaseRecovering, seen: Observation{MayRecover: true, Retries: failed(StepRecover, MaxRecoveries, now)}},
		"a displaced sandbox keeps its deadline": {
			PhaseDisplaced, suspends, in(minute), Observation{}, Plan{Step: StepTimeOut, Cause: CauseTimeout, At: in(minute)},
		},
		"and still becomes idle": {phase: PhaseDisplaced, lifecycle: idles, want: Plan{Step: StepSuspend, Cause: CauseIdle, At: in(minute)}},
		"but is never deleted":   {phase: PhaseDisplaced, lifecycle: Lifecycle{Retention: minute}},
		"a suspended one is": {
			PhaseSuspended, Lifecycle{OnTimeout: TimeoutSuspend, Retention: minute}, now, Observation{},
			Plan{Step: StepDelete, Cause: CauseRetention, At: in(minute)},
		},
		"so is an ended one": {phase: PhaseEnded, want: Plan{Step: StepDelete, Cause: CauseRetention, At: in(EndedRetention)}},
	} {
		s := inPhase(c.phase)
		s.Lifecycle, s.Deadline = c.lifecycle, c.deadline
		if got := Next(s, c.seen, now); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestWhatHoldsForEveryPlan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	flip := func() bool { return random.IntN(2) == 0 }
	seconds := func() time.Duration { return time.Duration(random.IntN(3)*random.IntN(60)) * time.Second }
	steps := []Step{StepHandleDeath, StepTimeOut, StepAdopt, StepSync, StepEndIfHung, StepSuspend, StepSnapshot, StepRecover, StepDelete}
	for range 20_000 {
		s := inPhase(phases[random.IntN(len(phases))])
		actions := []TimeoutAction{TimeoutEnd, TimeoutSuspend, TimeoutSuspendFiles}
		s.Lifecycle = Lifecycle{OnTimeout: actions[random.IntN(3)], IdleTimeout: seconds(), Retention: seconds(), RollingSnapshots: flip()}
		s.Deadline = DeadlineAfter(in(-time.Minute), seconds())
		seen := Observation{
			OutOfSync: flip(), Unanswered: random.IntN(5), Working: flip(), LastActive: in(-seconds()), Changed: flip(), SnapshotAt: in(-seconds()),
			Rolling: RollingPolicy{Interval: seconds()}, MayRecover: flip(), Retries: failed(steps[random.IntN(len(steps))], random.IntN(12), in(-seconds())),
		}
		if s.State.Resident() {
			seen.Machine = MachineAlive + MachineStatus(random.IntN(3))
		}
		causes := []Cause{"", CauseDrain, CauseMemoryPressure}
		seen.MakeRoom = causes[random.IntN(3)]

		plan := Next(s, seen, now)
		broken := func(rule string) { t.Fatalf("%s: %+v for %+v with %+v", rule, plan, s, seen) }
		if s.Overdue(now) && plan.Step != StepTimeOut && plan.Step != StepHandleDeath && plan.Step != StepAdopt {
			broken("past a deadline nothing else is done")
		}
		if plan.At.Before(plan.Backoff.RetryAt()) {
			broken("no step comes before its back-off is over")
		}
		if plan.Step == StepDelete && (s.AppearsRunning() || s.State.Resident()) {
			broken("only what is paused in the store, or has ended, is deleted")
		}
		if plan.Step != "" && !plan.Due(now) && Next(s, seen, plan.At).Step == "" {
			broken("a planned step does not vanish with time")
		}
		if due := s.DueAt(); !due.IsZero() && !Next(s, Observation{}, due).Due(due) {
			broken("what the catalog finds due has a step to take")
		}
	}
}

func TestBackoff(t *testing.T) {
	var b Backoff
	if !b.RetryAt().IsZero() {
		t.Error("a first try has to wait")
	}
	want := []time.Duration{1, 2, 4, 8, 16, 32, 60}
	for i := range 100 {
		b = b.Failed(now)
		if got := b.RetryAt().Sub(now); got != want[min(i, len(want)-1)]*time.Second {
			t.Fatalf("after %d failures the wait is %v", b.Failures, got)
		}
	}
}
