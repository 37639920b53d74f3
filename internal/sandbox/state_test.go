package sandbox

import (
	"errors"
	"testing"
	"time"
)

func TestHowEachPhaseAppearsAndWakes(t *testing.T) {
	type view struct{ running, paused, awaited, wakesAlways, wakesIfAllowed bool }
	for phase, want := range map[Phase]view{
		PhaseRunning:    {running: true, wakesAlways: true, wakesIfAllowed: true},
		PhaseFrozen:     {paused: true, wakesIfAllowed: true},
		PhaseSuspended:  {paused: true, wakesIfAllowed: true},
		PhaseRecovering: {running: true, awaited: true, wakesAlways: true, wakesIfAllowed: true},
		PhaseDrained:    {running: true, awaited: true, wakesAlways: true, wakesIfAllowed: true},
		PhaseDisplaced:  {running: true, wakesAlways: true, wakesIfAllowed: true},
		PhaseEnded:      {},
	} {
		s := inPhase(phase)
		allowed := s
		allowed.Lifecycle.AutoWake = true
		got := view{s.AppearsRunning(), s.AppearsPaused(), s.Awaited(), s.WakesOnRequest(), allowed.WakesOnRequest()}
		if s.Phase() != phase || got != want || allowed.WakesOnCall(false) != want.wakesAlways {
			t.Errorf("%s is %s with %+v, want %+v", phase, s.Phase(), got, want)
		}
	}
}

func TestASuspendsPhaseFollowsItsCause(t *testing.T) {
	for _, c := range []struct {
		from  Phase
		cause Cause
		want  Phase
	}{
		{PhaseRunning, CauseRequested, PhaseSuspended},
		{PhaseRunning, CauseIdle, PhaseSuspended},
		{PhaseRunning, CauseDrain, PhaseDrained},
		{PhaseRunning, CauseMemoryPressure, PhaseDisplaced},
		{PhaseFrozen, CauseDrain, PhaseSuspended},
		{PhaseDisplaced, CauseTimeout, PhaseSuspended},
		{PhaseRecovering, CauseRequested, PhaseSuspended},
	} {
		s := inPhase(c.from)
		s.Deadline = now
		hadMachine := s.State.Resident()
		s.MarkSuspended(Pause{FilesOnly: true, ClearDeadline: true}, c.cause, now)
		if s.Phase() != c.want || !s.Deadline.IsZero() || s.RebootOnResume == hadMachine {
			t.Errorf("%s, suspended for %s: %+v", c.from, c.cause, s)
		}
		s.MarkRunning(in(time.Hour))
		s.MarkFrozen(Pause{ClearDeadline: true}, in(2*time.Hour))
		s.MarkFrozen(Pause{}, in(3*time.Hour))
		if s.Phase() != PhaseFrozen || s.Displaced != "" || s.RebootOnResume || s.StateSince != in(2*time.Hour) {
			t.Errorf("%s, resumed and frozen: %+v", c.want, s)
		}
	}
}

func TestDeadlineOnResume(t *testing.T) {
	const minute, hour = time.Minute, time.Hour
	for name, c := range map[string]struct {
		phase    Phase
		deadline time.Time
		timeout  time.Duration
		want     time.Time
	}{
		"a displaced sandbox keeps a later deadline": {PhaseDisplaced, in(hour), minute, in(hour)},
		"gains time":                        {PhaseDisplaced, in(minute), hour, in(hour)},
		"and gets no deadline":              {PhaseDisplaced, time.Time{}, minute, time.Time{}},
		"a paused one takes what is asked":  {PhaseSuspended, in(hour), minute, in(minute)},
		"or keeps what it has":              {PhaseSuspended, in(hour), 0, in(hour)},
		"or gets its wake timeout":          {PhaseSuspended, time.Time{}, 0, in(5 * minute)},
		"also in place of one that is past": {PhaseFrozen, now, 0, in(5 * minute)},
	} {
		s := inPhase(c.phase)
		s.Deadline, s.Lifecycle = c.deadline, Lifecycle{OnTimeout: TimeoutSuspend, WakeTimeout: 5 * minute}
		if got := s.DeadlineOnResume(c.timeout, now); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestPlanDeath(t *testing.T) {
	errDown := errors.New("the catalog is down")
	find := func(id string) (Snapshot, error) {
		switch id {
		case "deleted":
			return Snapshot{}, Errorf(CodeSnapshotNotFound, "it is gone")
		case "unreadable":
			return Snapshot{}, errDown
		default:
			return Snapshot{ID: id}, nil
		}
	}
	disk := &Snapshot{ID: "disk", DiskOnly: true}
	type outcome struct {
		phase                    Phase
		snapshot                 string
		processesLost, crashLoop bool
	}
	for name, c := range map[string]struct {
		cause Cause
		disk  *Snapshot
		edit  func(*Sandbox)
		want  outcome
	}{
		"it goes back to its snapshot": {cause: CauseRuntimeDied, want: outcome{phase: PhaseRecovering, snapshot: "last"}},
		"a disk is newer":              {cause: CauseHostRestarted, disk: disk, want: outcome{PhaseRecovering, "disk", true, false}},
		"its own fault ends it":        {cause: CauseOutOfMemory, disk: disk, want: outcome{phase: PhaseEnded, snapshot: "disk"}},
		"a frozen one stays paused":    {CauseNodeLost, nil, func(s *Sandbox) { s.State = Frozen }, outcome{phase: PhaseSuspended, snapshot: "last"}},
		"it may opt out":               {CauseNodeLost, nil, func(s *Sandbox) { s.Lifecycle.AutoRecover = false }, outcome{phase: PhaseEnded, snapshot: "last"}},
		"its template is the last way": {CauseNodeLost, nil, func(s *Sandbox) { s.SnapshotID = "" }, outcome{PhaseRecovering, "", true, false}},
		"which a copy lacks":           {CauseNodeLost, nil, func(s *Sandbox) { s.SnapshotID, s.ParentID = "", "parent" }, outcome{phase: PhaseEnded}},
		"its snapshot was deleted":     {CauseNodeLost, nil, func(s *Sandbox) { s.SnapshotID = "deleted" }, outcome{phase: PhaseEnded, snapshot: "deleted"}},
		"it has only just recovered": {
			CauseRuntimeDied, nil, func(s *Sandbox) { s.Rewind = &Rewind{At: in(-CrashLoopWindow), Cause: CauseRuntimeDied} },
			outcome{PhaseRecovering, "last", false, true},
		},
		"a rollback is no recovery": {
			CauseRuntimeDied, nil, func(s *Sandbox) { s.Rewind = &Rewind{At: now, Cause: CauseRollback} }, outcome{phase: PhaseRecovering, snapshot: "last"},
		},
	} {
		s := Sandbox{State: Running, SnapshotID: "last", Placement: new(Placement), Lifecycle: Lifecycle{AutoRecover: true}}
		if c.edit != nil {
			c.edit(&s)
		}
		death, err := s.PlanDeath(Ending{Cause: c.cause}, c.disk, find, now)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		death.Apply(&s)
		got := outcome{s.Phase(), s.SnapshotID, s.Rewind != nil && s.Rewind.ProcessesLost, death.CrashLoop}
		if event := death.Event(); got != c.want || s.Placement != nil || event.Cause != c.cause || (event.Type == EventEnded) != (s.State == Ended) {
			t.Errorf("%s: got %+v with %+v, want %+v", name, got, event, c.want)
		}
	}

	s := Sandbox{State: Running, SnapshotID: "unreadable", Lifecycle: Lifecycle{AutoRecover: true}}
	if _, err := s.PlanDeath(Ending{Cause: CauseNodeLost}, nil, find, now); !errors.Is(err, errDown) {
		t.Errorf("without the catalog: %v", err)
	}
}

func TestOnlyHardwareMeetsADemandForAVM(t *testing.T) {
	for isolation, want := range map[Isolation]Code{IsolationVM: "", IsolationEmulatedVM: CodeUnsupported, IsolationUserKernel: CodeUnsupported} {
		if got := CodeOf(Sandbox{RequireVM: true}.CheckIsolation("runtime", isolation)); got != want {
			t.Errorf("%s: got %q, want %q", isolation, got, want)
		}
		if err := (Sandbox{}).CheckIsolation("runtime", isolation); err != nil {
			t.Errorf("%s with no demand: %v", isolation, err)
		}
	}
}
