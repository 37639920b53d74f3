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
)

// A node may serve, reach out and write only while it has a permit. A permit lasts
// two thirds of the timeout, counted from before the node asked. There are two ways to get one:
//
//   - The node writes its lease, at a version that it wrote itself or read before it last joined.
//   - The node joins, or holds its place, in the catalog.
//
// The controller takes a node's sandboxes only when it has ruled out both. It sees
// the lease unchanged for a whole timeout and revokes it, which stops the first.
// Then it declares the node lost in the catalog, which refuses while the node is
// held, or if it has joined since before the revocation. So one of Kubernetes and
// the database may be away for any time, and the only thing assumed of clocks is
// that they run at about the same rate.

// renewalsPerTimeout is how often in a timeout a node renews its permit.
const renewalsPerTimeout = 6

// Kubernetes is a [kube.Client].
type Kubernetes interface {
	Lease(ctx context.Context, node string) (kube.Lease, error)
	Write(context.Context, kube.Lease) (kube.Lease, error)
	Revoke(context.Context, kube.Lease) (kube.Lease, error)
	Delete(context.Context, kube.Lease) error
	Retiring(ctx context.Context, node string) (bool, error)
}

// MemberCatalog is the part of the catalog that a [Member] uses.
type MemberCatalog interface {
	JoinNode(ctx context.Context, id string, hold time.Duration) (term int64, err error)
	HoldNode(ctx context.Context, id string, hold time.Duration) (bool, error)
	VolumeByID(ctx context.Context, id string) (sandbox.Volume, error)
}

// leaseHolder keeps a node's lease and its permit. Only permit and read may be called concurrently.
type leaseHolder struct {
	node    string
	timeout time.Duration
	catalog MemberCatalog
	kube    Kubernetes
	uptime  func() time.Duration
	report  func() Report

	// expiry is the uptime at which the permit ends.
	expiry atomic.Int64
	// lease is as it was last written. It has no version if it must be read again.
	lease kube.Lease
}

// hostUptime, unlike Go's monotonic clock, also counts the time for which the host was suspended.
func hostUptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Linux always has this clock.
	return time.Duration(now.Nano())
}

// permit fails while the node may have lost its sandboxes.
func (h *leaseHolder) permit() error {
	if h.uptime() >= time.Duration(h.expiry.Load()) {
		return sandbox.ErrNotHere
	}
	return nil
}

// grantPermit takes the uptime from before the request that earned the permit.
func (h *leaseHolder) grantPermit(asked time.Duration) { h.expiry.Store(int64(asked + h.timeout*2/3)) }

func (h *leaseHolder) endPermit() { h.expiry.Store(0) }

// interval is the time between renewals, and the timeout of each request for one.
func (h *leaseHolder) interval() time.Duration { return h.timeout / renewalsPerTimeout }

// renew extends a permit that has not expired. It reports a failure of Kubernetes
// even if the catalog extended the permit.
func (h *leaseHolder) renew(ctx context.Context) error {
	asked := h.uptime()
	earned, err := h.requestPermit(ctx)
	// If the permit expired meanwhile, sandboxes may have been taken before the answer.
	if earned && h.permit() == nil {
		h.grantPermit(asked)
	}
	return err
}

func (h *leaseHolder) requestPermit(ctx context.Context) (earned bool, err error) {
	if h.lease.Version == "" {
		return h.join(ctx)
	}
	writeErr := h.write(ctx, h.lease, h.timeout)
	if writeErr == nil {
		return true, nil
	}
	if errors.Is(writeErr, kube.ErrChanged) {
		return h.join(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, h.interval())
	defer cancel()
	held, holdErr := h.catalog.HoldNode(ctx, h.node, h.timeout)
	return held, errors.Join(writeErr, holdErr)
}

// join begins a new term, and reports whether the catalog has it, whatever Kubernetes said.
func (h *leaseHolder) join(ctx context.Context) (joined bool, err error) {
	h.lease = kube.Lease{}
	lease, readErr := h.read(ctx, h.node)

	joinCtx, cancel := context.WithTimeout(ctx, h.interval())
	defer cancel()
	if _, err := h.catalog.JoinNode(joinCtx, h.node, h.timeout); err != nil {
		return false, errors.Join(err, readErr)
	}
	if readErr != nil {
		return true, readErr
	}
	return true, h.write(ctx, lease, h.timeout)
}

// read returns any node's lease.
func (h *leaseHolder) read(ctx context.Context, node string) (kube.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, h.interval())
	defer cancel()
	return h.kube.Lease(ctx, node)
}

// write stores the node's report in lease, if that is still at its version.
func (h *leaseHolder) write(ctx context.Context, lease kube.Lease, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, h.interval())
	defer cancel()
	report, err := json.Marshal(h.report())
	if err != nil {
		return err
	}
	lease.Node = h.node
	lease.Report = string(report)
	lease.Renewed = time.Now()
	lease.Timeout = timeout
	written, err := h.kube.Write(ctx, lease)
	if err != nil {
		return err
	}
	h.lease = written
	return nil
}
