package cluster

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Demand is what a node is wanted for. The zero value is work that needs no machine of its own.
type Demand struct {
	Image     string
	Resources sandbox.Resources
	// From is the snapshot to restore, or nil to start from the template.
	From      *sandbox.Snapshot
	RequireVM bool
	// Near is the node to prefer. It defaults to where From was taken.
	Near string
	// KeepMemory refuses the nodes that could only boot From's files, even if there are no others.
	KeepMemory bool
	// Refused are the nodes that have been tried.
	Refused []string
}

// A node's standing for a demand is a set of these, each of which outweighs all before it.
const (
	hasImage = 1 << iota
	isWarm
	isNear
	hasRoom
	isHeard
	// hasRuntime can boot the snapshot's files, and hasMemory can run its processes.
	hasRuntime
	hasMemory
)

// loadJitter keeps replicas that see the same reports from all choosing one node.
const loadJitter = 0.02

// Place returns the best node for a demand, and counts the demand against it
// until its next report. That node is full only if all that suit are.
func (r *Roster) Place(d Demand) (peer.Target, error) {
	if d.From != nil {
		d.Near = cmp.Or(d.Near, d.From.Node)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var (
		best, withoutVM       *listing
		bestStanding, offered int
		bestLoad              float64
	)
	now := time.Now()
	for _, l := range r.nodes {
		if !l.open() || d.Resources.MemoryMiB > l.Info.MemoryMiB {
			continue
		}
		if d.RequireVM && l.Info.Isolation != sandbox.IsolationVM {
			withoutVM = l
			continue
		}
		standing := l.standing(&d, now)
		if offered |= standing; standing < bestStanding || slices.Contains(d.Refused, l.Info.ID) {
			continue
		}
		if load := l.Info.Load() + loadJitter*rand.Float64(); best == nil || standing > bestStanding || load < bestLoad {
			best, bestStanding, bestLoad = l, standing, load
		}
	}
	if d.KeepMemory && d.From != nil && d.From.HasMemory() {
		offered |= hasMemory
	}
	switch {
	case best == nil && withoutVM != nil && len(d.Refused) == 0:
		return peer.Target{}, sandbox.NoVM(withoutVM.Info)
	case best == nil, offered&^bestStanding&(hasRuntime|hasMemory) != 0:
		// A lack of room is no reason to drop a sandbox's processes.
		return peer.Target{}, sandbox.Errorf(sandbox.CodeNoCapacity, "no node that suits the request is taking work").
			WithHint("Try again later. `brig nodes` shows an admin why.").WithRetryAfter(5 * time.Second)
	}
	best.count(&d)
	return r.targetOf(best), nil
}

func (l *listing) standing(d *Demand, now time.Time) (standing int) {
	info := &l.Info
	for i := range info.Pools {
		pool := &info.Pools[i]
		if pool.Image == d.Image {
			standing |= hasImage
		}
		if d.takesFrom(pool) {
			standing |= isWarm
		}
	}
	// Warm machines make way for a sandbox.
	if !info.Full && info.Sandboxes < info.MaxSandboxes && info.ResidentMiB+d.Resources.MemoryMiB <= info.MaxReservedMiB {
		standing |= hasRoom
	}
	if info.ID == d.Near {
		standing |= isNear
	}
	if !l.quiet(now) {
		standing |= isHeard
	}
	if from := d.From; from != nil {
		if from.HasLayer() || from.Stamp.Runtime == info.Runtime {
			standing |= hasRuntime
		}
		if from.HasMemory() && info.Stamp.Restores(from.Stamp) {
			standing |= hasMemory
		}
	}
	return standing
}

func (d *Demand) takesFrom(pool *sandbox.PoolInfo) bool {
	return d.From == nil && pool.Ready > 0 && pool.Resources == d.Resources && pool.Image == d.Image
}

func (l *listing) count(d *Demand) {
	if d.Resources.MemoryMiB == 0 {
		return
	}
	l.Info.Sandboxes++
	l.Info.ResidentMiB += d.Resources.MemoryMiB
	for i := range l.Info.Pools {
		if pool := &l.Info.Pools[i]; d.takesFrom(pool) {
			pool.Ready--
			return
		}
	}
}
