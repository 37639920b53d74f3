package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"unicode"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
)

// maxTemplateName bounds the name that an archive gives its template.
const maxTemplateName = 1024

// Source names one state: a sandbox as it is now, or else a snapshot.
type Source struct {
	Sandbox, Snapshot string
}

// withSnapshot calls use with a snapshot of source, taking one for the purpose
// if it must. It wakes nothing.
func (s *Service) withSnapshot(ctx context.Context, caller sandbox.Caller, source Source, use func(sandbox.Snapshot) error) error {
	if source.Sandbox != "" {
		sb, err := s.getForKey(ctx, caller, source.Sandbox)
		if err != nil {
			return err
		}
		if sb.State != sandbox.Suspended || sb.SnapshotID == "" {
			snap, err := s.node.Checkpoint(ctx, sb.ID, "")
			if err != nil {
				return err
			}
			useErr := use(snap)
			deleteErr := s.catalog.DeleteSnapshots(context.WithoutCancel(ctx), snap)
			return errors.Join(useErr, deleteErr)
		}
		source.Snapshot = sb.SnapshotID
	}
	snap, err := s.Snapshot(ctx, caller, source.Snapshot)
	if err != nil {
		return err
	}
	return use(snap)
}

// Diff returns how the files of to differ from those of the snapshot from or,
// if that is empty, from its template's.
func (s *Service) Diff(ctx context.Context, caller sandbox.Caller, from string, to Source, filter layer.Filter) (changes []layer.Change, err error) {
	err = s.withQuery(ctx, caller, from, to, filter, func(q layer.Query) error {
		changes, err = s.config.Transfer.Diff(ctx, q)
		return err
	})
	return changes, err
}

// Patch writes what [Service.Diff] lists as a unified diff. It calls begin once all is ready to be sent.
func (s *Service) Patch(ctx context.Context, caller sandbox.Caller, from string, to Source, filter layer.Filter, begin func() io.Writer) error {
	return s.withQuery(ctx, caller, from, to, filter, func(q layer.Query) error { return s.config.Transfer.Patch(ctx, q, begin) })
}

func (s *Service) withQuery(ctx context.Context, caller sandbox.Caller, from string, to Source, filter layer.Filter, ask func(layer.Query) error) error {
	if err := cmp.Or(requireScope(caller, sandbox.ScopeSandboxes), filter.Check()); err != nil {
		return err
	}
	leave, err := s.bulkJobs.Acquire(ctx, caller.Team)
	if err != nil {
		return err
	}
	defer leave()
	q := layer.Query{Filter: filter}
	var sb sandbox.Sandbox
	var missing error
	if to.Sandbox != "" {
		sb, missing = s.getForKey(ctx, caller, to.Sandbox)
	}
	if from != "" {
		snap, err := s.snapshotSeenFrom(ctx, caller, sb.ID, from)
		if err != nil {
			return err
		}
		q.From = &snap
	}
	if missing != nil {
		return missing
	}
	if sb.State == sandbox.Running {
		q.Sandbox = &sb
		return ask(q)
	}
	return s.withSnapshot(ctx, caller, to, func(snap sandbox.Snapshot) error {
		q.Snapshot = &snap
		return ask(q)
	})
}

// requireTransferRights lets only admins export or import memory, since runtimes trust a memory image.
func requireTransferRights(caller sandbox.Caller, memory bool) error {
	if memory {
		return RequireAdmin(caller)
	}
	return requireScope(caller, sandbox.ScopeSandboxes)
}

// Export writes an archive of source's files and template and, if asked, its
// memory. It calls begin once all is ready to be sent.
func (s *Service) Export(ctx context.Context, caller sandbox.Caller, source Source, memory bool, begin func() io.Writer) error {
	if err := requireTransferRights(caller, memory); err != nil {
		return err
	}
	leave, err := s.bulkJobs.Acquire(ctx, caller.Team)
	if err != nil {
		return err
	}
	defer leave()
	return s.withSnapshot(ctx, caller, source, func(snap sandbox.Snapshot) error {
		return s.config.Transfer.Export(ctx, snap, memory, begin)
	})
}

// Import stores an archive as a snapshot that stays until it is deleted. Its
// name defaults to its id. The archive's memory is skipped unless asked for.
func (s *Service) Import(ctx context.Context, caller sandbox.Caller, content io.Reader, name string, memory bool) (sandbox.Snapshot, error) {
	if err := requireTransferRights(caller, memory); err != nil {
		return sandbox.Snapshot{}, err
	}
	if err := s.checkSnapshotName(ctx, caller.Team, name); err != nil {
		return sandbox.Snapshot{}, err
	}
	if err := s.catalog.CheckStorage(ctx, caller.Team, 1); err != nil {
		return sandbox.Snapshot{}, err
	}
	leave, err := s.bulkJobs.Acquire(ctx, caller.Team)
	if err != nil {
		return sandbox.Snapshot{}, err
	}
	defer leave()
	return s.config.Transfer.Import(ctx, content, caller.Team, name, memory)
}

// CheckArchive refuses the header of an archive that no sandbox could be made from.
func CheckArchive(h archive.Header) error {
	if len(h.Template) > maxTemplateName || strings.ContainsFunc(h.Template, unicode.IsControl) {
		return invalid("the archive's template has an impossible name")
	}
	// Memory is not held against the archive: a sandbox made from it may ask for less.
	size := h.Resources
	size.MemoryMiB = minMemoryMiB
	if err := checkSize(size, maxMemoryMiB); err != nil {
		return err
	}
	if err := agent.ValidateEnv(h.Env); err != nil {
		return err
	}
	return agent.ValidateEnv(h.Config.Env)
}
