package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	minLeaseTTL, maxLeaseTTL = time.Second, 24 * time.Hour
	maxTeamLeases            = 10_000
	// leaseGrace lets holders renew after the server or its database has been away.
	leaseGrace      = 10 * time.Second
	maxBatch        = 100
	parallelCreates = 8
)

// CreateLease returns a lease that lasts ttl from each renewal.
func (s *Service) CreateLease(ctx context.Context, caller sandbox.Caller, ttl time.Duration) (sandbox.Lease, error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return sandbox.Lease{}, err
	}
	if ttl < minLeaseTTL || ttl > maxLeaseTTL {
		return sandbox.Lease{}, invalid("a lease lasts from one second to one day")
	}
	lease := sandbox.Lease{ID: sandbox.NewID("lease_"), Team: caller.Team, TTL: ttl, ExpiresAt: time.Now().Add(ttl)}
	noteSubject(ctx, lease.ID)
	return lease, s.catalog.InsertLease(ctx, lease, maxTeamLeases)
}

// RenewLease makes a lease last its whole time from now.
func (s *Service) RenewLease(ctx context.Context, caller sandbox.Caller, id string) (sandbox.Lease, error) {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return sandbox.Lease{}, err
	}
	return s.catalog.RenewLease(ctx, caller.Team, id, time.Now())
}

// ReleaseLease deletes a lease and its sandboxes.
func (s *Service) ReleaseLease(ctx context.Context, caller sandbox.Caller, id string) error {
	if err := requireScope(caller, sandbox.ScopeSandboxes); err != nil {
		return err
	}
	if err := s.catalog.CloseLease(ctx, caller.Team, id); err != nil {
		return err
	}
	return s.reclaim(ctx, id, sandbox.CauseRequested)
}

// reclaim deletes a closed lease and its sandboxes.
func (s *Service) reclaim(ctx context.Context, lease string, cause sandbox.Cause) error {
	if _, err := s.deleteAll(ctx, sandbox.Query{Lease: lease}, cause); err != nil {
		return err
	}
	return s.catalog.DeleteLease(ctx, lease)
}

func (s *Service) reclaimExpired(ctx context.Context) error {
	if err := s.catalog.Ping(ctx); err != nil {
		s.renewable = time.Now()
		return err
	}
	if time.Since(s.renewable) < leaseGrace {
		return nil
	}
	leases, err := s.catalog.CloseExpiredLeases(ctx, time.Now())
	for _, id := range leases {
		err = errors.Join(err, s.reclaim(ctx, id, sandbox.CauseLeaseExpired))
	}
	return err
}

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
