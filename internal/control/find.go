package control

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// overdueTimeout bounds the wait for the action at a deadline. It is below
	// the minute that E2B's clients give a request.
	overdueTimeout      = 45 * time.Second
	overduePollInterval = 25 * time.Millisecond
)

// Get returns a sandbox to its team's keys and to its own token. ref is an id, a name or the start of an id. A name
// that no other sandbox has taken still finds the one that ended with it.
func (s *Service) Get(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Sandbox, error) {
	if caller.KeyID != "" {
		if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
			return sandbox.Sandbox{}, err
		}
	}
	sb, err := s.catalog.Sandbox(ctx, ref)
	if sandbox.CodeOf(err) == sandbox.CodeSandboxNotFound || err == nil && sb.Team != caller.Team {
		sb, err = s.catalog.SandboxByName(ctx, caller.Team, ref)
	}
	if sandbox.CodeOf(err) == sandbox.CodeSandboxNotFound {
		sb, err = s.catalog.EndedSandboxByName(ctx, caller.Team, ref)
	}
	if sandbox.CodeOf(err) == sandbox.CodeSandboxNotFound && caller.KeyID != "" && idPrefix.MatchString(ref) {
		sb, err = s.byPrefix(ctx, caller.Team, ref)
	}
	if err == nil && caller.KeyID == "" && caller.SandboxID != sb.ID {
		return sandbox.Sandbox{}, sandbox.NotFound(ref)
	}
	return sb, err
}

var idPrefix = regexp.MustCompile(`^i[a-z2-7]{1,19}$`)

func (s *Service) byPrefix(ctx context.Context, team, prefix string) (sandbox.Sandbox, error) {
	switch found, err := s.catalog.SandboxesByPrefix(ctx, team, prefix); {
	case err != nil:
		return sandbox.Sandbox{}, err
	case len(found) == 0:
		return sandbox.Sandbox{}, sandbox.NotFound(prefix)
	case len(found) > 1 || len(prefix) < sandbox.MinPrefix:
		return sandbox.Sandbox{}, sandbox.NotFound(prefix).WithHint("The start of an id needs %d characters, and must fit only one sandbox.", sandbox.MinPrefix)
	default:
		return found[0], nil
	}
}

// getForKey is Get for what only a key may do.
func (s *Service) getForKey(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Sandbox, error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return sandbox.Sandbox{}, err
	}
	return s.Get(ctx, caller, ref)
}

// GetLive is [Service.Get] for clients that know only running and paused
// sandboxes, and expect none to run past its deadline. It waits for the outcome
// of a deadline that has just passed, and fails with sandbox_gone for a sandbox
// that has ended.
func (s *Service) GetLive(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Sandbox, error) {
	for {
		sb, err := s.Get(ctx, caller, ref)
		if err != nil {
			return sandbox.Sandbox{}, err
		}
		if sb.Phase() == sandbox.PhaseEnded {
			return sandbox.Sandbox{}, sandbox.Gone(sb.ID, *cmp.Or(sb.Ending, &sandbox.Ending{}))
		}
		timingOut := sb.AppearsRunning() && sb.Overdue(time.Now()) && time.Since(sb.Deadline) < overdueTimeout
		if !timingOut {
			return sb, nil
		}
		if err := sleep(ctx, overduePollInterval); err != nil {
			return sandbox.Sandbox{}, err
		}
		ref = sb.ID
	}
}

// List returns one page of the caller's sandboxes, whatever team q names.
// q.TemplateID may be a template's name.
func (s *Service) List(ctx context.Context, caller sandbox.Caller, q sandbox.Query) (page sandbox.Page[sandbox.Sandbox], err error) {
	if q, err = s.resolveQuery(ctx, caller, q); err != nil {
		return page, err
	}
	return s.catalog.Sandboxes(ctx, q)
}

// Appearance selects sandboxes by [sandbox.Sandbox.AppearsRunning] and [sandbox.Sandbox.AppearsPaused].
type Appearance struct{ Running, Paused bool }

// ListAppearing is [Service.List] with want in place of q.States.
func (s *Service) ListAppearing(ctx context.Context, caller sandbox.Caller, q sandbox.Query, want Appearance) (page sandbox.Page[sandbox.Sandbox], err error) {
	if q, err = s.resolveQuery(ctx, caller, q); err != nil {
		return page, err
	}
	// A suspended sandbox can appear either way.
	q.States = []sandbox.State{sandbox.Suspended}
	if want.Running {
		q.States = append(q.States, sandbox.Running)
	}
	if want.Paused {
		q.States = append(q.States, sandbox.Frozen)
	}
	return s.catalog.SandboxesMatching(ctx, q, func(sb sandbox.Sandbox) bool {
		return want.Running && sb.AppearsRunning() || want.Paused && sb.AppearsPaused()
	})
}

// resolveQuery checks q, and confines it to the caller's team.
func (s *Service) resolveQuery(ctx context.Context, caller sandbox.Caller, q sandbox.Query) (_ sandbox.Query, err error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return q, err
	}
	if err := checkLabels(q.Labels); err != nil {
		return q, err
	}
	if q.Limit, err = pageSize(q.Limit); err != nil {
		return q, err
	}
	q.Team = caller.Team
	if q.TemplateID == "" {
		return q, nil
	}
	t, err := s.catalog.Template(ctx, caller.Team, q.TemplateID)
	if sandbox.CodeOf(err) == sandbox.CodeTemplateNotFound {
		// A template that has been deleted is still known to its sandboxes by id.
		return q, nil
	}
	q.TemplateID = t.ID
	return q, err
}
