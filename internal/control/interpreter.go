package control

import (
	"context"

	"github.com/brig-sandbox/brig/internal/guest/interpreter"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Interpreter returns the client of a sandbox's code interpreter.
func (s *Service) Interpreter(ctx context.Context, caller sandbox.Caller, ref string) (*interpreter.Client, error) {
	guest, err := s.Agent(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	return interpreter.New(guest), nil
}
