package control

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxBatch        = 100
	parallelCreates = 8
)

// CreateBatch makes count sandboxes from one request. They fail one by one.
// A repeat with the same idempotency key makes only the missing ones.
func (s *Service) CreateBatch(ctx context.Context, caller sandbox.Caller, req CreateRequest, count int) ([]sandbox.Forked, error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return nil, err
	}
	if err := req.check(); err != nil {
		return nil, err
	}
	switch {
	case count < 1 || count > maxBatch:
		return nil, invalid("a batch has 1 to %d sandboxes", maxBatch)
	case req.Name != "":
		return nil, invalid("the sandboxes of a batch can't share a name").WithHint("Give them a label.")
	}
	made := make([]sandbox.Forked, count)
	var group errgroup.Group
	group.SetLimit(parallelCreates)
	for i := range made {
		group.Go(func() error {
			one := req
			if req.IdempotencyKey != "" {
				one.IdempotencyKey = fmt.Sprintf("%s/%d", hashKey(req.IdempotencyKey), i)
			}
			made[i].Sandbox, _, made[i].Err = s.Create(ctx, caller, one)
			return nil
		})
	}
	_ = group.Wait()
	return made, nil
}
