package control

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Edit is [Service.Update] for a change that depends on the sandbox's present settings.
func (s *Service) Edit(ctx context.Context, caller sandbox.Caller, ref string, change func(sandbox.Sandbox) sandbox.Update) (sandbox.Sandbox, error) {
	return s.edit(ctx, caller, ref, func(ctx context.Context, sb sandbox.Sandbox) (sandbox.Sandbox, error) {
		return s.Update(ctx, caller, sb.ID, change(sb))
	})
}

// edit calls write with a sandbox's newest record. Edits of one sandbox take
// turns, across replicas too, so that none undoes another.
func (s *Service) edit(
	ctx context.Context, caller sandbox.Caller, ref string, write func(context.Context, sandbox.Sandbox) (sandbox.Sandbox, error),
) (sandbox.Sandbox, error) {
	sb, err := s.getForKey(ctx, caller, ref)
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
	return write(ctx, sb)
}
