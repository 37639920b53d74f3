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
	nodes map[string]*listing // guarded by mu
}

// listing is one node. Its report also counts what has been placed there since.
type listing struct {
	Report
	lease kube.Lease
	// heard is when the last renewal was seen.
	heard time.Time
	// alive ends when the node is struck off.
	alive  context.Context
	strike context.CancelFunc
}

// NewRoster returns a roster with no nodes.
func NewRoster(peers *peer.Client) *Roster {
	return &Roster{peers: peers, nodes: map[string]*listing{}}
}

// Observe takes note of a lease, or of its deletion.
func (r *Roster) Observe(lease kube.Lease) {
	var report Report
	unreadable := json.Unmarshal([]byte(lease.Report), &report) != nil
	report.Info.ID = lease.Node

	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.nodes[lease.Node]
	if lease.Version == "" || unreadable {
		if l != nil {
			l.strike()
			delete(r.nodes, lease.Node)
		}
		return
	}
	if l == nil {
		l = &listing{}
		l.alive, l.strike = context.WithCancel(context.Background())
		r.nodes[lease.Node] = l
	}
	if !lease.Renewed.Equal(l.lease.Renewed) {
		l.Report, l.heard = report, time.Now()
	}
	l.lease = lease
}

// open reports whether a node takes new work.
func (l *listing) open() bool { return l.Serving && !l.Leaving && !l.Info.Draining }

// quiet reports whether a node has missed a renewal.
func (l *listing) quiet(now time.Time) bool { return now.Sub(l.heard) > 2*l.lease.Timeout/renewals }

func (r *Roster) targetOf(l *listing) peer.Target {
	return peer.Target{Client: r.peers, Node: l.Info.ID, Address: l.Address, Alive: l.alive}
}

// target fails with [sandbox.ErrNotHere] if the node has no lease.
func (r *Roster) target(node string) (peer.Target, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.nodes[node]; l != nil {
		return r.targetOf(l), nil
	}
	return peer.Target{}, sandbox.ErrNotHere
}

// targets returns the nodes that pick chooses.
func (r *Roster) targets(pick func(*listing) bool) (targets []peer.Target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.nodes {
		if pick(l) {
			targets = append(targets, r.targetOf(l))
		}
	}
	return targets
}

// lastHeard returns a node's lease and when it was renewed, or zero values if it has none.
func (r *Roster) lastHeard(node string) (kube.Lease, time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.nodes[node]; l != nil {
		return l.lease, l.heard
	}
	return kube.Lease{}, time.Time{}
}

// setDraining notes a change that the node's lease does not show yet.
func (r *Roster) setDraining(node string, draining bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.nodes[node]; l != nil {
		l.Leaving, l.Info.Draining = draining, draining
	}
}

// Nodes describes every node, by id.
func (r *Roster) Nodes() []sandbox.NodeInfo {
	r.mu.Lock()
	defer r.mu.Unlock()
	nodes := make([]sandbox.NodeInfo, 0, len(r.nodes))
	for _, l := range r.nodes {
		info := l.Info
		info.Pools, info.Away = slices.Clone(info.Pools), !l.Serving || l.quiet(time.Now())
		nodes = append(nodes, info)
	}
	slices.SortFunc(nodes, func(a, b sandbox.NodeInfo) int { return strings.Compare(a.ID, b.ID) })
	return nodes
}

// LargestMemoryMiB is the most that any node could give one sandbox, or zero if none has said.
func (r *Roster) LargestMemoryMiB() (largest int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.nodes {
		largest = max(largest, l.Info.MemoryMiB)
	}
	return largest
}
