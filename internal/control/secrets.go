package control

import (
	"context"

	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// CreateSecret stores a new secret of the caller's team. No method returns its value.
func (s *Service) CreateSecret(ctx context.Context, caller sandbox.Caller, name string, content secrets.Change) (sandbox.Secret, error) {
	if err := requireScope(caller, sandbox.ScopeSecrets); err != nil {
		return sandbox.Secret{}, err
	}
	return s.config.Network.Secrets.Create(ctx, caller.Team, name, content)
}

// UpdateSecret changes a secret. Running sandboxes use a new value from their next request on.
func (s *Service) UpdateSecret(ctx context.Context, caller sandbox.Caller, ref string, change secrets.Change) (sandbox.Secret, error) {
	if err := requireScope(caller, sandbox.ScopeSecrets); err != nil {
		return sandbox.Secret{}, err
	}
	return s.config.Network.Secrets.Update(ctx, caller.Team, ref, change)
}

// Secret describes the secret that has ref as its id or name.
func (s *Service) Secret(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Secret, error) {
	if err := requireScope(caller, sandbox.ScopeSecrets); err != nil {
		return sandbox.Secret{}, err
	}
	return s.config.Network.Secrets.Get(ctx, caller.Team, ref)
}

// Secrets describes one page of the caller's secrets.
func (s *Service) Secrets(ctx context.Context, caller sandbox.Caller, p sandbox.PageRequest) (page sandbox.Page[sandbox.Secret], err error) {
	if err := requireScope(caller, sandbox.ScopeSecrets); err != nil {
		return page, err
	}
	if p.Limit, err = pageSize(p.Limit); err != nil {
		return page, err
	}
	return s.config.Network.Secrets.List(ctx, caller.Team, p)
}

// DeleteSecret removes a secret. Requests that would carry it are refused from then on.
func (s *Service) DeleteSecret(ctx context.Context, caller sandbox.Caller, ref string) error {
	if err := requireScope(caller, sandbox.ScopeSecrets); err != nil {
		return err
	}
	return s.config.Network.Secrets.Delete(ctx, caller.Team, ref)
}
