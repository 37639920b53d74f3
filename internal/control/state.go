package control

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// Pause freezes or suspends a sandbox. changed is false if it was paused that deeply already.
func (s *Service) Pause(ctx context.Context, caller sandbox.Caller, ref string, pause sandbox.Pause) (sb sandbox.Sandbox, changed bool, err error) {
	if sb, err = s.getForKey(ctx, caller, ref); err != nil {
		return sb, false, err
	}
	if pause.Freeze && pause.FilesOnly {
		return sb, false, invalid("a frozen sandbox keeps its memory, so it can't be files-only")
	}
	return s.node.Pause(ctx, sb.ID, pause)
}

// Resume makes a sandbox run. changed is false if it was running.
func (s *Service) Resume(ctx context.Context, caller sandbox.Caller, ref string, resume sandbox.Resume) (sb sandbox.Sandbox, changed bool, err error) {
	if sb, err = s.getForKey(ctx, caller, ref); err != nil {
		return sb, false, err
	}
	if size := resume.Resources.Or(sb.Resources); size != sb.Resources {
		if !resume.Reboot {
			return sb, false, invalid("a sandbox's memory can't be restored at another size").
				WithHint("Resume with reboot, which keeps the files and drops the processes.")
		}
		if err := s.checkResources(size); err != nil {
			return sb, false, err
		}
	}
	if err := checkDuration("timeout", resume.Timeout); err != nil {
		return sb, false, err
	}
	return s.node.Resume(ctx, sb.ID, resume)
}

// Checkpoint takes a snapshot that is kept until it is deleted. One with no
// name is also deleted with its sandbox.
func (s *Service) Checkpoint(ctx context.Context, caller sandbox.Caller, ref, name string) (sandbox.Snapshot, error) {
	sb, err := s.getForKey(ctx, caller, ref)
	if err != nil {
		return sandbox.Snapshot{}, err
	}
	if err := s.checkSnapshotName(ctx, caller.Team, name); err != nil {
		return sandbox.Snapshot{}, err
	}
	if err := s.catalog.CheckStorage(ctx, caller.Team, 1); err != nil {
		return sandbox.Snapshot{}, err
	}
	return s.node.Checkpoint(ctx, sb.ID, name)
}

// checkSnapshotName refuses a name that is malformed or taken, before work is spent on it.
func (s *Service) checkSnapshotName(ctx context.Context, team, name string) error {
	if err := checkName("snapshot", name); err != nil || name == "" {
		return err
	}
	_, err := s.catalog.Snapshot(ctx, team, name)
	switch {
	case err == nil:
		return catalog.SnapshotNameTaken(name)
	case sandbox.CodeOf(err) == sandbox.CodeSnapshotNotFound:
		return nil
	default:
		return err
	}
}

// Snapshot returns the snapshot with an id or a name.
func (s *Service) Snapshot(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Snapshot, error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return sandbox.Snapshot{}, err
	}
	return s.catalog.Snapshot(ctx, caller.Team, ref)
}

// Snapshots returns one page of the caller's snapshots. q.SandboxID may be a
// name, or the id of a deleted sandbox.
func (s *Service) Snapshots(ctx context.Context, caller sandbox.Caller, q sandbox.SnapshotQuery) (page sandbox.Page[sandbox.Snapshot], err error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return page, err
	}
	if q.Limit, err = pageSize(q.Limit); err != nil {
		return page, err
	}
	if q.SandboxID != "" {
		if sb, err := s.Get(ctx, caller, q.SandboxID); err == nil {
			q.SandboxID = sb.ID
		} else if sandbox.IsServerFault(err) {
			return page, err
		}
	}
	q.Team = caller.Team
	return s.catalog.Snapshots(ctx, q)
}

// DeleteSnapshot removes a snapshot. It fails with a conflict if that is all there is of a suspended sandbox.
func (s *Service) DeleteSnapshot(ctx context.Context, caller sandbox.Caller, ref string) error {
	snap, err := s.Snapshot(ctx, caller, ref)
	if err != nil {
		return err
	}
	for {
		if deleted, err := s.catalog.DeleteSnapshot(ctx, snap); deleted || err != nil {
			return err
		}
		// A named snapshot outlives a sandbox that is deleted meanwhile.
		if err := s.node.DeleteSnapshot(ctx, snap); sandbox.CodeOf(err) != sandbox.CodeSandboxNotFound {
			return err
		}
	}
}

// VerifySnapshot reads all of a snapshot's content, and repairs what has a sound copy.
func (s *Service) VerifySnapshot(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Snapshot, sandbox.Verification, error) {
	snap, err := s.Snapshot(ctx, caller, ref)
	if err != nil {
		return snap, sandbox.Verification{}, err
	}
	leave, err := s.bulkJobs.Acquire(ctx, caller.Team)
	if err != nil {
		return snap, sandbox.Verification{}, err
	}
	defer leave()
	found, err := s.node.VerifySnapshot(ctx, snap)
	return snap, found, err
}

// Rollback puts a sandbox back to one of its snapshots, running, with its id and tokens.
func (s *Service) Rollback(ctx context.Context, caller sandbox.Caller, ref, snapshotRef string) (sandbox.Sandbox, error) {
	sb, err := s.getForKey(ctx, caller, ref)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	snap, err := s.catalog.Snapshot(ctx, caller.Team, snapshotRef)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	if snap.SandboxID != sb.ID {
		return sandbox.Sandbox{}, invalid("snapshot %s was taken of another sandbox", snapshotRef).
			WithHint("Create a new sandbox from it instead.")
	}
	return s.node.Rollback(ctx, sb.ID, snap)
}

// Fork copies a sandbox with its memory and processes. Copies fail one by one.
func (s *Service) Fork(ctx context.Context, caller sandbox.Caller, ref string, fork sandbox.Fork) ([]sandbox.Forked, error) {
	parent, err := s.getForKey(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	if fork.Count < 0 || fork.Count > maxForks {
		return nil, invalid("a fork makes 1 to %d copies", maxForks)
	}
	labels := merged(parent.Labels, fork.Labels)
	if err := checkLabels(labels); err != nil {
		return nil, err
	}
	if err := s.catalog.CheckStorage(ctx, caller.Team, 0); err != nil {
		return nil, err
	}
	if err := checkDuration("timeout", fork.Timeout); err != nil {
		return nil, err
	}
	copies := make([]sandbox.Launch, max(fork.Count, 1))
	for i := range copies {
		copies[i] = sandbox.Launch{Timeout: fork.Timeout, Sandbox: sandbox.Sandbox{
			ID: newSandboxID(), Team: parent.Team, ParentID: parent.ID, Lease: parent.Lease,
			TemplateID: parent.TemplateID, TemplateName: parent.TemplateName, Image: parent.Image,
			Resources: parent.Resources, Env: parent.Env, Labels: labels,
			Lifecycle: parent.Lifecycle, Network: parent.Network, Volumes: parent.Volumes,
		}}
	}
	return s.node.Fork(ctx, parent.ID, copies)
}
