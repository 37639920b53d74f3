package client

import (
	"context"
	"fmt"
	"net/http"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// CreateLease takes a lease. Sandboxes made under it are deleted when it goes ttl without a renewal.
func (c *Client) CreateLease(ctx context.Context, ttl time.Duration) (*v1.Lease, error) {
	// A lease that a repeat leaves unused expires by itself.
	body := v1.CreateLeaseRequest{TTL: v1.SecondsOf(ttl)}
	return call[v1.Lease](ctx, c, request{method: http.MethodPost, path: route("leases"), body: body, repeatable: true})
}

// RenewLease makes a lease last its whole time from now.
func (c *Client) RenewLease(ctx context.Context, lease string) (*v1.Lease, error) {
	return call[v1.Lease](ctx, c, request{method: http.MethodPost, path: route("leases", lease, "renew"), repeatable: true})
}

// KeepLease renews a lease until ctx ends or a renewal fails, and returns why it stopped.
func (c *Client) KeepLease(ctx context.Context, lease string) error {
	for {
		renewed, err := c.RenewLease(ctx, lease)
		if err != nil {
			return err
		}
		select {
		case <-time.After(renewed.TTL.Duration() / 3):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// ReleaseLease deletes a lease and its sandboxes.
func (c *Client) ReleaseLease(ctx context.Context, lease string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: route("leases", lease)}, nil)
}

// CreateBatch makes several sandboxes alike. If only some could be made, it returns those and an error.
func (c *Client) CreateBatch(ctx context.Context, req v1.BatchRequest) ([]v1.Sandbox, error) {
	return c.createMany(ctx, request{method: http.MethodPost, path: route("batches"), body: req, header: idempotent(ctx)})
}

// createMany makes a request whose sandboxes fail one by one.
func (c *Client) createMany(ctx context.Context, r request) ([]v1.Sandbox, error) {
	var result v1.ForkResult
	err := c.do(ctx, r, &result)
	if len(result.Failures) > 0 {
		err = fmt.Errorf("%d of the copies could not be made: %w", len(result.Failures), &result.Failures[0])
	}
	return result.Sandboxes, err
}
