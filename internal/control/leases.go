package control

import (
	"context"
	"errors"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	minLeaseTTL, maxLeaseTTL = time.Second, 24 * time.Hour
	maxTeamLeases            = 10_000
	// leaseGrace lets holders renew after the server or its database has been away.
	leaseGrace = 10 * time.Second
)

// CreateLease returns a client's lease on sandboxes, which lasts ttl from each renewal.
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
	return s.deleteLease(ctx, id, sandbox.CauseRequested)
}

// deleteLease deletes a closed lease and its sandboxes.
func (s *Service) deleteLease(ctx context.Context, lease string, cause sandbox.Cause) error {
	if _, err := s.deleteAll(ctx, sandbox.Query{Lease: lease}, cause); err != nil {
		return err
	}
	return s.catalog.DeleteLease(ctx, lease)
}

// deleteExpiredLeases deletes the leases that were not renewed in time, once
// the catalog has been up for long enough that they could have been.
func (s *Service) deleteExpiredLeases(ctx context.Context) error {
	if err := s.catalog.Ping(ctx); err != nil {
		s.catalogUpSince = time.Now()
		return err
	}
	if time.Since(s.catalogUpSince) < leaseGrace {
		return nil
	}
	leases, err := s.catalog.CloseExpiredLeases(ctx, time.Now())
	for _, id := range leases {
		err = errors.Join(err, s.deleteLease(ctx, id, sandbox.CauseLeaseExpired))
	}
	return err
}
