package native

import (
	"context"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) leaseRoutes() {
	route(a, op("createLease", "POST /leases", "Take a lease", status(http.StatusCreated),
		describe("Sandboxes made under it, and their forks, are deleted when it is not renewed in time.")), a.createLease)
	route(a, op("renewLease", "POST /leases/{lease}/renew", "Make a lease last its whole time from now"), a.renewLease)
	action(a, op("releaseLease", "DELETE /leases/{lease}", "Delete a lease and its sandboxes"), a.releaseLease)
	route(a, op("createBatch", "POST /batches", "Create several sandboxes alike", status(http.StatusCreated)), a.createBatch)
}

// LeasePath is the input of each route under /leases/{lease}.
type LeasePath struct {
	Lease string `path:"lease" doc:"The lease's id."`
}

func (a *api) createLease(ctx context.Context, caller sandbox.Caller, in *struct{ Body v1.CreateLeaseRequest }) (v1.Lease, error) {
	return wireLease(a.svc.CreateLease(ctx, caller, in.Body.TTL.Duration()))
}

func (a *api) renewLease(ctx context.Context, caller sandbox.Caller, in *LeasePath) (v1.Lease, error) {
	return wireLease(a.svc.RenewLease(ctx, caller, in.Lease))
}

func (a *api) releaseLease(ctx context.Context, caller sandbox.Caller, in *LeasePath) error {
	return a.svc.ReleaseLease(ctx, caller, in.Lease)
}

func (a *api) createBatch(ctx context.Context, caller sandbox.Caller, in *struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"255" doc:"A repeat with the same key makes only the sandboxes that are missing."`
	Body           v1.BatchRequest
}) (*v1.ForkResult, error) {
	request := a.createRequest(in.Body.CreateSandboxRequest)
	request.IdempotencyKey = in.IdempotencyKey
	made, err := a.svc.CreateBatch(ctx, caller, request, in.Body.Count)
	if err != nil {
		return nil, err
	}
	return a.forkResult(ctx, caller, made)
}

func wireLease(lease sandbox.Lease, err error) (v1.Lease, error) {
	return v1.Lease{ID: lease.ID, TTL: v1.SecondsOf(lease.TTL), ExpiresAt: lease.ExpiresAt}, err
}
