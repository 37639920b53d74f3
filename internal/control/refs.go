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
