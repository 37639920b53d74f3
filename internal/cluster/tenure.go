package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// A node may serve, reach out and write only while it has a permit. It earns one
// of two thirds of the timeout, counted from before it asked, in either of two ways:
//
//   - It writes its lease, at a version that it wrote itself or read before it last joined.
//   - It joins, or holds its place, in the catalog.
//
// The steward takes a node's sandboxes only when it has ruled out both. It sees
// the lease unchanged for a whole timeout and revokes it, which stops the first.
// Then it declares the node lost in the catalog, which refuses while the node is
// held, or if it has joined since before the revocation. So one of Kubernetes and
// the database may be away for any time, and the only thing assumed of clocks is
// that they run at about the same rate.

// renewals is how often in a timeout a node renews its permit.
const renewals = 6

// tenure is a node's place in the cluster. Only Permit may be called concurrently.
type tenure struct {
	node    string
	timeout time.Duration
	catalog *catalog.Catalog
	kube    *kube.Client
	report  func() Report

	// until is when the permit ends, by sinceBoot.
	until atomic.Int64
	// lease is as it was last written. It has no version if it must be read again.
	lease kube.Lease
}

// sinceBoot, unlike Go's monotonic clock, also counts the time for which the host was suspended.
func sinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Linux always has this clock.
	return now.Nano()
}

// Permit fails while the node may have lost its sandboxes.
func (t *tenure) Permit() error {
	if sinceBoot() >= t.until.Load() {
		return sandbox.ErrNotHere
	}
	return nil
}

func (t *tenure) interval() time.Duration { return t.timeout / renewals }

func (t *tenure) grant(asked int64) { t.until.Store(asked + int64(t.timeout*2/3)) }

// renew extends a permit that has not lapsed. An error with the permit extended tells that only the catalog answered.
func (t *tenure) renew(ctx context.Context) (err error) {
	asked, earned := sinceBoot(), false
	if err = kube.ErrChanged; t.lease.Version != "" {
		err = t.write(ctx, t.lease, t.timeout)
	}
	switch {
	case err == nil:
		earned = true
	case errors.Is(err, kube.ErrChanged):
		earned, err = t.join(ctx)
	default:
		try, cancel := context.WithTimeout(ctx, t.interval())
		defer cancel()
		var failure error
		earned, failure = t.catalog.HoldNode(try, t.node, t.timeout)
		err = errors.Join(err, failure)
	}
	// If it lapsed meanwhile, sandboxes may have been taken before the answer.
	if earned && t.Permit() == nil {
		t.grant(asked)
	}
	return err
}

// join begins a new term, and reports whether the catalog has it, whatever Kubernetes said.
func (t *tenure) join(ctx context.Context) (joined bool, err error) {
	t.lease = kube.Lease{}
	try, cancel := context.WithTimeout(ctx, t.interval())
	defer cancel()
	lease, unread := t.kube.Lease(try, t.node)

	try, cancel = context.WithTimeout(ctx, t.interval())
	defer cancel()
	if _, err := t.catalog.JoinNode(try, t.node, t.timeout); err != nil || unread != nil {
		return err == nil, errors.Join(err, unread)
	}
	return true, t.write(ctx, lease, t.timeout)
}

func (t *tenure) write(ctx context.Context, lease kube.Lease, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, t.interval())
	defer cancel()
	report, err := json.Marshal(t.report())
	if err != nil {
		return err
	}
	lease.Node, lease.Report, lease.Renewed, lease.Timeout = t.node, string(report), time.Now(), timeout
	if lease, err = t.kube.Write(ctx, lease); err == nil {
		t.lease = lease
	}
	return err
}
