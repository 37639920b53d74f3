package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// The host's free space is read this often: while machines run, while it changes, and otherwise.
	guardInterval     = 100 * time.Millisecond
	busyGuardInterval = 20 * time.Millisecond
	idleGuardInterval = time.Second
	// growthStep is how much a disk grows between two judgements, and between two reports to the catalog.
	growthStep = 1 << 20
	// judgeTimeout bounds the catalog's part in a judgement. Without it only the host's room counts.
	judgeTimeout = time.Second
)

// diskGuard measures the disks of all machines, counts them against their teams,
// and has the owner of one stop it if it grows when its team may not.
type diskGuard struct {
	*base
	// changed wakes publish.
	changed chan struct{}

	mu       sync.Mutex
	machines map[*machine]*guarded
}

// stopFunc stops a machine soon, without waiting for that. refusal says why to a user.
type stopFunc func(cause sandbox.Cause, refusal error)

type guarded struct {
	budget.Holding
	// allowed is the size at which the disk was last judged.
	allowed int64
	// stop is nil for a machine that runs nothing of a user's.
	stop stopFunc
}

func newDiskGuard(b *base) *diskGuard {
	return &diskGuard{base: b, changed: make(chan struct{}, 1), machines: map[*machine]*guarded{}}
}

// watch counts m's disk as a team's from now on, and holds only later growth against it.
func (g *diskGuard) watch(m *machine, team, sandboxID string, stop stopFunc) {
	bytes, _ := m.instance.DiskBytes() // A dead machine has none.
	g.mu.Lock()
	defer g.mu.Unlock()
	w := &guarded{Holding: budget.Holding{Team: team, SandboxID: sandboxID, Bytes: bytes}, allowed: bytes, stop: stop}
	g.machines[m] = w
	g.hold(m.id, w.Holding)
}

func (g *diskGuard) forget(m *machine) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.machines, m)
	g.hold(m.id, budget.Holding{})
}

func (g *diskGuard) totalBytes() (total int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range g.machines {
		total += w.Bytes
	}
	return total
}

func (g *diskGuard) hold(id string, h budget.Holding) {
	g.disk.Hold(id, h)
	signal(g.changed)
}

func (g *diskGuard) run(ctx context.Context) {
	var lastFree int64
	var measuredAt time.Time
	for pause := guardInterval; sleep(ctx, pause); {
		g.mu.Lock()
		idle := len(g.machines) == 0
		g.mu.Unlock()
		if pause = guardInterval; idle {
			pause = idleGuardInterval
			continue
		}
		space, _, _ := g.disk.Space() // After a failure the machines are still measured.
		moved := max(space.Free-lastFree, lastFree-space.Free) >= growthStep/4
		if !moved && time.Since(measuredAt) < idleGuardInterval {
			continue
		}
		lastFree, measuredAt = space.Free, time.Now()
		grown := g.measure()
		if moved {
			// Many machines are measured less often, for a twentieth of a CPU at most.
			pause = max(busyGuardInterval, 20*time.Since(measuredAt))
		}
		for m, w := range grown {
			g.judge(ctx, m, w)
		}
	}
}

// measure returns the machines whose disks have grown by a step since they were judged.
func (g *diskGuard) measure() map[*machine]guarded {
	g.mu.Lock()
	machines := slices.Collect(maps.Keys(g.machines))
	g.mu.Unlock()
	grown := map[*machine]guarded{}
	for _, m := range machines {
		bytes, err := m.instance.DiskBytes()
		g.mu.Lock()
		if w := g.machines[m]; w != nil && err == nil {
			if bytes != w.Bytes {
				w.Bytes, w.allowed = bytes, min(w.allowed, bytes)
				g.hold(m.id, w.Holding)
			}
			if bytes >= w.allowed+growthStep && w.stop != nil {
				w.allowed = bytes
				grown[m] = *w
			}
		}
		g.mu.Unlock()
	}
	return grown
}

func (g *diskGuard) judge(ctx context.Context, m *machine, w guarded) {
	ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
	defer cancel()
	cause, refusal := sandbox.CauseDiskFull, g.disk.CheckRoom(w.Team, budget.Work, 0)
	if refusal == nil {
		cause, refusal = sandbox.CauseStorageQuota, g.disk.CheckQuota(ctx, w.Team, 0)
	}
	if refusal != nil && !sandbox.IsServerFault(refusal) {
		g.log.Warn("stopping a machine whose disk grows", "machine", m.id, "sandbox", w.SandboxID, "team", w.Team, "cause", cause)
		w.stop(cause, refusal)
	}
}

// publish keeps the catalog's copy of the node's holdings up to date, for usage, quotas and other nodes.
func (g *diskGuard) publish(ctx context.Context) {
	var stored map[string]budget.Holding
	for {
		retry(ctx, func(int) (err error) {
			if stored == nil {
				if stored, err = g.catalog.Holdings(ctx, g.config.ID); err != nil {
					stored = nil
					return err
				}
			}
			return g.storeChanges(ctx, stored)
		})
		sleep(ctx, guardInterval*2)
		select {
		case <-g.changed:
		case <-ctx.Done():
			return
		}
	}
}

// storeChanges writes what differs from stored by a step or more, so an idle or empty machine costs no write.
func (g *diskGuard) storeChanges(ctx context.Context, stored map[string]budget.Holding) error {
	now, changes := g.disk.Holdings(), map[string]budget.Holding{}
	for id, h := range now {
		before, known := stored[id]
		if max(h.Bytes-before.Bytes, before.Bytes-h.Bytes) >= growthStep || known && (h.Team != before.Team || h.SandboxID != before.SandboxID) {
			changes[id] = h
		}
	}
	for id := range stored {
		if _, held := now[id]; !held {
			changes[id] = budget.Holding{}
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if err := g.catalog.PutHoldings(ctx, g.config.ID, changes); err != nil {
		return err
	}
	maps.Copy(stored, changes)
	maps.DeleteFunc(stored, func(_ string, h budget.Holding) bool { return h == budget.Holding{} })
	return nil
}
