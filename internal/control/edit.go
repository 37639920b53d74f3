package control

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Edit is [Service.Update] for a change that depends on how the sandbox stands.
// Edits of one sandbox take turns, so that none undoes another.
func (s *Service) Edit(ctx context.Context, caller sandbox.Caller, ref string, change func(sandbox.Sandbox) sandbox.Update) (sandbox.Sandbox, error) {
	sb, err := s.manage(ctx, caller, ref)
	if err != nil {
		return sb, err
	}
	ctx, unlock, err := s.catalog.Lock(ctx, "edit "+sb.ID)
	if err != nil {
		return sb, err
	}
	defer unlock()
	if sb, err = s.catalog.Sandbox(ctx, sb.ID); err != nil {
		return sb, err
	}
	return s.Update(ctx, caller, sb.ID, change(sb))
}
