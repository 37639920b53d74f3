package sandbox

import "time"

// CrashLoopWindow is how soon after one recovery a sandbox must die again to be
// left suspended until a request wants it.
const CrashLoopWindow = 30 * time.Second

// Death is what becomes of a resident sandbox whose machine is gone. A node
// plans one for its own machines, and a cluster for those of a lost node.
type Death struct {
	Ending Ending
	At     time.Time
	// Recovers is set if the sandbox goes back to From. Otherwise it ends.
	Recovers bool
	// From is the newest state that is left. With no id it stands for the template.
	From Snapshot
	// CrashLoop is set if the sandbox had only just recovered.
	CrashLoop bool
}

// PlanDeath decides what becomes of s. After a fault of the platform it is
// rewound, if its lifecycle allows that; otherwise it ends. disk is what was
// saved of the dead machine, or nil. find looks up one of s's snapshots, and
// its failure is the only one returned.
func (s Sandbox) PlanDeath(ending Ending, disk *Snapshot, find func(id string) (Snapshot, error), now time.Time) (Death, error) {
	death := Death{Ending: ending, At: now, From: Snapshot{CreatedAt: s.CreatedAt}}
	if disk != nil {
		death.From, s.SnapshotID = *disk, disk.ID
	}
	if !s.RecoversFrom(ending.Cause) {
		return death, nil
	}
	if disk == nil && s.SnapshotID != "" {
		from, err := find(s.SnapshotID)
		if CodeOf(err) == CodeSnapshotNotFound {
			// It was deleted while the sandbox was being rolled back to it.
			return death, nil
		}
		if err != nil {
			return Death{}, err
		}
		death.From = from
	}
	death.Recovers = true
	death.CrashLoop = s.Rewind != nil && s.Rewind.Cause.PlatformFault() && now.Sub(s.Rewind.At) <= CrashLoopWindow
	return death, nil
}

// Apply records the death in s.
func (d Death) Apply(s *Sandbox) {
	if d.Recovers {
		s.RewindTo(d.From, d.Ending.Cause, d.At)
		return
	}
	s.End(d.Ending, d.At)
	if d.From.ID != "" {
		s.SnapshotID = d.From.ID
	}
}

// Event returns the death's entry in the sandbox's history.
func (d Death) Event() Event {
	event := Event{At: d.At, Type: EventEnded, Cause: d.Ending.Cause, Detail: d.Ending.Detail}
	if d.Recovers {
		event.Type = EventRewound
	}
	return event
}

// RecoversFrom reports whether s comes back from its newest snapshot, or else
// its template, when its machine ends. A copy has no template of its own.
func (s Sandbox) RecoversFrom(cause Cause) bool {
	return s.Lifecycle.AutoRecover && cause.PlatformFault() && (s.SnapshotID != "" || s.ParentID == "")
}

// RewindTo records that s lost its machine, and is to come back from a snapshot.
// One with no id stands for its template.
func (s *Sandbox) RewindTo(from Snapshot, cause Cause, now time.Time) {
	s.Rewind = &Rewind{At: now, Cause: cause, To: from.CreatedAt, SnapshotID: from.ID, ProcessesLost: from.ID == "" || !from.HasMemory()}
	s.Recovering, s.SnapshotID = s.State == Running, from.ID
	s.State, s.StateSince, s.Placement = Suspended, now, nil
	s.Generation++
}
