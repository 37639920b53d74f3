package control

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// TemplateID returns the id of the template that ref names. Any other ref is
// returned as it is: it may be the id of a deleted template, which sandboxes still carry.
func (s *Service) TemplateID(ctx context.Context, caller sandbox.Caller, ref string) (string, error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return "", err
	}
	resolved, err := s.config.Templates.Resolve(ctx, caller.Team, ref)
	if err != nil && !sandbox.IsServerFault(err) {
		return ref, nil
	}
	return resolved.ID, err
}

// ReplaceCheckpoint is Checkpoint for a name that may be taken. The snapshot
// that has the name is deleted only once the new one is durable.
func (s *Service) ReplaceCheckpoint(ctx context.Context, caller sandbox.Caller, ref, name string) (sandbox.Snapshot, error) {
	old, err := s.Snapshot(ctx, caller, name)
	if sandbox.CodeOf(err) == sandbox.CodeSnapshotNotFound || err == nil && old.Name != name {
		return s.Checkpoint(ctx, caller, ref, name)
	} else if err != nil {
		return sandbox.Snapshot{}, err
	}
	snap, err := s.Checkpoint(ctx, caller, ref, "")
	if err != nil {
		return sandbox.Snapshot{}, err
	}
	if err := s.catalog.MoveSnapshotName(ctx, old, snap); err != nil {
		return sandbox.Snapshot{}, err
	}
	snap.Name = name
	return snap, s.catalog.DeleteSnapshots(ctx, old)
}
