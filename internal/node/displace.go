package node

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	pressureEvery = time.Second
	// pressureShare is the share of memory that the node tries to keep free.
	pressureShare = 0.1
	// pressureIdle is how long a sandbox must have been idle to make way.
	pressureIdle = 5 * time.Second
)

// Drain suspends every sandbox and refuses new machines, until Undrain or a
// restart. The sandboxes that were running then run again.
func (n *Node) Drain(ctx context.Context) error {
	n.ledger.draining.Store(true)
	for {
		for _, m := range n.pools.drain() {
			n.destroy(m)
		}
		residents := n.allResidents()
		if len(residents) == 0 && len(n.starting) == 0 {
			return nil
		}
		var (
			group    errgroup.Group
			mu       sync.Mutex
			failures error
		)
		group.SetLimit(runtime.NumCPU())
		for _, r := range residents {
			group.Go(func() error {
				r.interruptRolling()
				err := n.runIfResident(r, func(ctx context.Context, op *operation) error {
					return op.suspend(ctx, sandbox.Pause{}, sandbox.CauseDrain)
				})
				if mu.Lock(); err != nil {
					failures = errors.Join(failures, fmt.Errorf("sandbox %s: %w", r.id, err))
				}
				mu.Unlock()
				return nil
			})
		}
		if _ = group.Wait(); failures != nil {
			return failures
		}
		// A create that was admitted before the drain may still arrive.
		if !sleep(ctx, 200*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// Undrain takes work again, and resumes in the background what a drain suspended.
func (n *Node) Undrain(ctx context.Context) error {
	n.ledger.draining.Store(false)
	signal(n.pools.changed)
	return n.RunAwaited(ctx)
}

// RunAwaited resumes in the background the node's sandboxes that are to run again unasked.
func (n *Node) RunAwaited(ctx context.Context) error {
	ids, err := n.catalog.AwaitedSandboxes(ctx, n.config.ID)
	for _, id := range ids {
		n.spawn(func(ctx context.Context) { n.finishRecovery(ctx, id) })
	}
	return err
}

// relievePressure frees memory while the host is short of it, before the kernel has to kill.
func (n *Node) relievePressure(ctx context.Context) {
	for sleep(ctx, pressureEvery) {
		for ctx.Err() == nil {
			short := n.shortOfMemory()
			n.ledger.pressed.Store(short)
			if !short || !n.freeSomeMemory(ctx) {
				break
			}
		}
	}
}

// shortOfMemory looks at the host, and at the machines if they have a budget of their own.
func (n *Node) shortOfMemory() bool {
	total, available, err := n.config.Host.Memory()
	if err == nil && float64(available) < pressureShare*float64(total) {
		return true
	}
	budgetMiB := (1 - pressureShare) * float64(n.config.Capacity.MemoryMiB)
	if budgetMiB == 0 || float64(n.ledger.reserved()) <= budgetMiB {
		return false
	}
	var used int64
	for _, r := range n.allResidents() {
		usage, _ := r.machine.Usage() // A dead machine uses nothing.
		used += usage.MemoryBytes
	}
	return float64(used>>20) > budgetMiB
}

// freeSomeMemory destroys a warm machine, or suspends the sandbox that has been idle longest.
func (n *Node) freeSomeMemory(ctx context.Context) bool {
	if warm := n.pools.evictOne(ctx); warm != nil {
		n.destroy(warm)
		return true
	}
	lastActive := map[*resident]time.Time{}
	residents := n.allResidents()
	for _, r := range residents {
		r.mu.Lock()
		lastActive[r] = r.lastActive
		r.mu.Unlock()
	}
	slices.SortFunc(residents, func(a, b *resident) int { return lastActive[a].Compare(lastActive[b]) })
	for _, r := range residents {
		if !r.idle(n.now(), pressureIdle) {
			continue
		}
		err := n.runIfResident(r, func(ctx context.Context, op *operation) error {
			return op.suspendIfIdle(ctx, pressureIdle, sandbox.CauseMemoryPressure)
		})
		if err != nil && ctx.Err() == nil {
			n.log.Error("suspend a sandbox to free memory", "sandbox", r.id, "error", err)
		}
		if n.resident(r.id) != r {
			return true
		}
	}
	return false
}
