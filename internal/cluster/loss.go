package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/template/build"
)

// lossDetector declares nodes lost, by the rules in lease.go. Only lostNodes may be called concurrently.
type lossDetector struct {
	router *Router
	kube   Kubernetes
	// timeout is that of a node with no lease.
	timeout time.Duration
	// healthySince is when the catalog and Kubernetes began to answer, or zero after a
	// failure. Silence before that does not count, as the nodes could not reach them either.
	healthySince time.Time
	// noLeaseSince has when each node was first found, in its term, with no lease.
	noLeaseSince map[catalog.NodeRecord]time.Time
	// lastTry has the last try at declaring each silent node lost. The catalog may refuse
	// for any length of time, and a revocation at every check would race with the node's return.
	lastTry map[string]time.Time

	mu   sync.Mutex
	lost []string // guarded by mu
}

func newLossDetector(r *Router, leases Kubernetes, timeout time.Duration) *lossDetector {
	return &lossDetector{router: r, kube: leases, timeout: timeout}
}

// lostNodes returns the lost nodes that had something to recover at the last check.
func (d *lossDetector) lostNodes() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lost
}

func (d *lossDetector) noteLost(nodes []catalog.NodeRecord) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lost = nil
	for _, node := range nodes {
		if node.Lost {
			d.lost = append(d.lost, node.ID)
		}
	}
}

// check declares lost every node that has been silent for its timeout.
func (d *lossDetector) check(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			d.healthySince = time.Time{}
		}
	}()
	nodes, err := d.router.catalog.Nodes(ctx)
	if err != nil {
		return err
	}
	d.noteLost(nodes)
	if d.healthySince.IsZero() {
		d.healthySince = time.Now()
	}

	noLeaseSince := map[catalog.NodeRecord]time.Time{}
	lastTry := map[string]time.Time{}
	for _, node := range d.withLeftoverLeases(nodes) {
		lease, heard := d.router.lastHeard(node.ID)
		if lease.Version == "" {
			if node.Lost {
				continue
			}
			heard = d.noLeaseSince[node]
			if heard.IsZero() {
				heard = time.Now()
			}
			noLeaseSince[node] = heard
			lease.Timeout = d.timeout
		}
		if min(time.Since(heard), time.Since(d.healthySince)) <= lease.Timeout {
			continue
		}
		if last := d.lastTry[node.ID]; time.Since(last) < lease.Timeout/renewalsPerTimeout {
			lastTry[node.ID] = last
			continue
		}
		lastTry[node.ID] = time.Now()
		// A lease that has changed is a sign of life.
		if err := d.declareLost(ctx, node, lease); err != nil && !errors.Is(err, kube.ErrChanged) {
			return fmt.Errorf("node %s: %w", node.ID, err)
		}
	}
	d.noLeaseSince = noLeaseSince
	d.lastTry = lastTry
	return nil
}

// withLeftoverLeases adds, with no term, the nodes that have only a lease. The catalog
// omits a lost node with nothing to recover, whose clean-up may have failed half way.
func (d *lossDetector) withLeftoverLeases(nodes []catalog.NodeRecord) []catalog.NodeRecord {
	recorded := map[string]bool{}
	for _, node := range nodes {
		recorded[node.ID] = true
	}
	all := slices.Clone(nodes)
	for _, to := range d.router.targets(func(e *nodeEntry) bool { return !recorded[e.Info.ID] }) {
		all = append(all, catalog.NodeRecord{ID: to.Node, Lost: true})
	}
	return all
}

// declareLost fences a node, and cleans up after it. node must have been read before the call.
func (d *lossDetector) declareLost(ctx context.Context, node catalog.NodeRecord, lease kube.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	records := d.router.catalog

	lease, err := d.revoke(ctx, node.ID, lease)
	if err != nil {
		return err
	}
	if node.Term != 0 {
		lost, err := records.LoseNode(ctx, node)
		if err != nil || !lost {
			return err
		}
		d.router.log.Warn("a node is lost", "node", node.ID)
	}

	if err := build.FailInterrupted(ctx, records, func(id string) bool { return id == node.ID }); err != nil {
		return err
	}
	if lease.Version == "" {
		return nil
	}
	return d.kube.Delete(ctx, lease)
}

// revoke makes a node's next write of its lease fail. It fails with [kube.ErrChanged]
// if the lease is no longer as it was seen, which may be absent.
func (d *lossDetector) revoke(ctx context.Context, node string, seen kube.Lease) (kube.Lease, error) {
	if seen.Version != "" {
		return d.kube.Revoke(ctx, seen)
	}
	lease, err := d.kube.Lease(ctx, node)
	if err == nil && lease.Version != "" {
		err = kube.ErrChanged
	}
	return lease, err
}
