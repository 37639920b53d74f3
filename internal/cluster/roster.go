package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Roster is the nodes as one replica knows them from their leases. It is safe for concurrent use.
type Roster struct {
	peers *peer.Client

	mu    sync.Mutex
	nodes map[string]*nodeEntry // guarded by mu
}

// nodeEntry is one node. Its report also counts what has been placed there since.
type nodeEntry struct {
	Report
	lease kube.Lease
	// heard is when the last renewal was seen.
	heard time.Time
	// notifyFailures counts the failed requests to run awaited sandboxes that no later one has made up for.
	notifyFailures int
	// alive ends when the node's lease is deleted.
	alive  context.Context
	cancel context.CancelFunc
}

// NewRoster returns a roster with no nodes.
func NewRoster(peers *peer.Client) *Roster {
	return &Roster{peers: peers, nodes: map[string]*nodeEntry{}}
}

// Observe takes note of a lease, or of its deletion.
func (r *Roster) Observe(lease kube.Lease) {
	var report Report
	unreadable := json.Unmarshal([]byte(lease.Report), &report) != nil
	report.Info.ID = lease.Node

	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.nodes[lease.Node]
	if lease.Version == "" || unreadable {
		if e != nil {
			e.cancel()
			delete(r.nodes, lease.Node)
		}
		return
	}
	if e == nil {
		e = &nodeEntry{}
		e.alive, e.cancel = context.WithCancel(context.Background())
		r.nodes[lease.Node] = e
	}
	if !lease.Renewed.Equal(e.lease.Renewed) {
		e.Report = report
		e.heard = time.Now()
	}
	e.lease = lease
}

func (e *nodeEntry) isServing() bool { return e.Serving }

// mayRunVMs is also true of a node that is starting, and has not said.
func (e *nodeEntry) mayRunVMs() bool {
	return e.Info.Isolation == sandbox.IsolationVM || e.Info.Isolation == ""
}

func (e *nodeEntry) takesWork() bool { return e.Serving && !e.Leaving && !e.Info.Draining }

// isLate reports whether a node has missed a renewal.
func (e *nodeEntry) isLate(now time.Time) bool {
	return now.Sub(e.heard) > 2*e.lease.Timeout/renewalsPerTimeout
}

func (r *Roster) targetOf(e *nodeEntry) peer.Target {
	return peer.Target{Client: r.peers, Node: e.Info.ID, Address: e.Address, Alive: e.alive}
}

// target fails with [sandbox.ErrNotHere] if the node has no lease.
func (r *Roster) target(node string) (peer.Target, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.nodes[node]; e != nil {
		return r.targetOf(e), nil
	}
	return peer.Target{}, sandbox.ErrNotHere
}

// targets returns the nodes that pick chooses.
func (r *Roster) targets(pick func(*nodeEntry) bool) (targets []peer.Target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.nodes {
		if pick(e) {
			targets = append(targets, r.targetOf(e))
		}
	}
	return targets
}

// lastHeard returns a node's lease and when it was renewed, or zero values if it has none.
func (r *Roster) lastHeard(node string) (kube.Lease, time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.nodes[node]; e != nil {
		return e.lease, e.heard
	}
	return kube.Lease{}, time.Time{}
}

// noteDraining notes a change that the node's lease does not show yet.
func (r *Roster) noteDraining(node string, draining bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.nodes[node]; e != nil {
		e.Leaving = draining
		e.Info.Draining = draining
	}
}

func (r *Roster) mayRunVMs(node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.nodes[node]
	return e != nil && e.mayRunVMs()
}

// beginNotify returns the function that records the result of a request to run awaited
// sandboxes. A success makes up only for the failures from before the request.
func (r *Roster) beginNotify(node string) (done func(error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.nodes[node]
	if e == nil {
		return func(error) {}
	}
	before := e.notifyFailures
	return func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if err != nil {
			e.notifyFailures++
		} else if e.notifyFailures == before {
			e.notifyFailures = 0
		}
	}
}

// Nodes describes every node, by id.
func (r *Roster) Nodes() []sandbox.NodeInfo {
	r.mu.Lock()
	defer r.mu.Unlock()
	nodes := make([]sandbox.NodeInfo, 0, len(r.nodes))
	for _, e := range r.nodes {
		info := e.Info
		info.Pools = slices.Clone(info.Pools)
		info.Away = !e.Serving || e.isLate(time.Now())
		nodes = append(nodes, info)
	}
	slices.SortFunc(nodes, func(a, b sandbox.NodeInfo) int { return strings.Compare(a.ID, b.ID) })
	return nodes
}

// LargestMemoryMiB is the most that any node could give one sandbox, or zero if none has said.
func (r *Roster) LargestMemoryMiB() (largest int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.nodes {
		largest = max(largest, e.Info.MemoryMiB)
	}
	return largest
}
