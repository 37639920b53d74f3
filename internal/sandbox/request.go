package sandbox

import "time"

// Launch asks a node for a new sandbox.
type Launch struct {
	// Sandbox has all but the fields that the node fills in: state, placement and times.
	Sandbox Sandbox
	// Timeout counts from when the sandbox is ready. Zero is none.
	Timeout time.Duration
	// From is the snapshot to copy, or nil to start from the template.
	From *Snapshot
	// RequireVM fails the launch unless the sandbox gets a hardware virtual machine.
	RequireVM bool
}

// Update changes a sandbox's settings. A nil field is left as it is.
type Update struct {
	// Timeout puts the deadline this far from now. Zero removes it.
	Timeout *time.Duration
	// ExtendOnly keeps a deadline that is later than Timeout would make it.
	ExtendOnly bool
	Lifecycle  *Lifecycle
	Network    *Network
	// Name renames the sandbox. Empty takes its name away.
	Name *string
	// Labels replaces all labels.
	Labels map[string]string
	// RotateTokens replaces the sandbox's tokens.
	RotateTokens bool
}

// Apply makes the change to sb.
func (u Update) Apply(sb *Sandbox, now time.Time) {
	if u.Timeout != nil {
		deadline := DeadlineAfter(now, *u.Timeout)
		later := deadline.IsZero() || !sb.Deadline.IsZero() && deadline.After(sb.Deadline)
		if later || !u.ExtendOnly {
			sb.Deadline = deadline
		}
	}
	if u.Lifecycle != nil {
		sb.Lifecycle = *u.Lifecycle
	}
	if u.Network != nil {
		sb.Network = *u.Network
	}
	if u.Name != nil {
		sb.Name = *u.Name
	}
	if u.Labels != nil {
		sb.Labels = u.Labels
	}
	if u.RotateTokens {
		sb.TokenVersion++
	}
}

// DeadlineAfter returns the deadline of a timeout that starts at now: zero for none.
func DeadlineAfter(now time.Time, timeout time.Duration) time.Time {
	if timeout == 0 {
		return time.Time{}
	}
	return now.Add(timeout)
}

// Pause asks to freeze or suspend a sandbox. Asking for a depth that it has
// reached or passed changes nothing.
type Pause struct {
	// Freeze keeps the sandbox in memory. Otherwise it is suspended.
	Freeze bool
	// FilesOnly suspends the files alone; the sandbox boots afresh on resume.
	FilesOnly bool
	// ClearDeadline keeps the sandbox from timing out while it is paused.
	ClearDeadline bool
}

// Resume asks for a sandbox to run.
type Resume struct {
	// Timeout sets the deadline of a paused sandbox, and extends that of a
	// running one. Zero leaves it.
	Timeout time.Duration
	// Reboot boots a paused sandbox from its files, dropping its processes.
	Reboot bool
	// Resources is a new size, which needs Reboot. A zero field keeps its value.
	Resources Resources
}

// Checkpoint asks for a snapshot that is kept until it is deleted.
type Checkpoint struct {
	// Name is optional. With one that is not Local, the snapshot outlives its sandbox.
	Name string
	// Local makes Name the sandbox's own, and not the team's.
	Local bool
	// FilesOnly leaves out memory: what starts from the snapshot boots afresh.
	FilesOnly bool
}

// Fork asks for copies of a running sandbox.
type Fork struct {
	// Count is 1 to 100. Zero is as many as there are names, or else 1.
	Count int
	// Names has one for each copy, or none.
	Names []string
	// Timeout is each copy's. Zero is none.
	Timeout time.Duration
	// Labels are added to the parent's.
	Labels map[string]string
}

// Forked is one copy, or why it could not be made.
type Forked struct {
	Sandbox Sandbox
	Err     error
}
