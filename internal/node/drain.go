package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// drainPoll is how often a drain looks at what is left.
const drainPoll = 20 * time.Millisecond

// Drain suspends every sandbox and refuses new machines, until Undrain or a
// restart. The sandboxes that were running then run again. It returns when all
// are suspended, when each that is left has failed to be, or when ctx ends. In
// the last case the suspends go on. A drain that has failed may be repeated.
func (n *Node) Drain(ctx context.Context) error {
	n.ledger.draining.Store(true)
	n.supervisors.retryNow()
	for _, r := range n.sandboxes.allResidents() {
		n.sandboxes.cancelRolling(r.id)
	}
	emptied := make(chan struct{})
	go func() {
		defer close(emptied)
		n.pools.empty(ctx)
		n.blanks.empty()
	}()
	if err := n.supervisors.awaitDrained(ctx, n.admission); err != nil {
		return err
	}
	select {
	case <-emptied:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// awaitDrained waits until no sandbox has a machine or is getting one, or until all that are left have failed.
func (set *supervisorSet) awaitDrained(ctx context.Context, admission *admission) error {
	failed := map[*resident]error{}
	for {
		if !set.ledger.draining.Load() {
			return sandbox.Errorf(sandbox.CodeConflict, "the drain was undone before it had finished")
		}
		if !set.suspendAll.Swap(true) {
			set.wakeAll()
		}
		pending := len(admission.starting) > 0
		var failures error
		for _, r := range set.sandboxes.allResidents() {
			if s := set.find(r.id); s != nil && failed[r] == nil {
				failed[r] = s.stuck()
			}
			if failed[r] == nil {
				pending = true
			} else {
				failures = errors.Join(failures, fmt.Errorf("sandbox %s: %w", r.id, failed[r]))
			}
		}
		if !pending && (failures != nil || set.sandboxes.quiet()) {
			set.suspendAll.Store(failures == nil)
			return failures
		}
		if !sleep(ctx, drainPoll) {
			return errors.Join(ctx.Err(), failures)
		}
	}
}

// Undrain takes work again, and resumes in the background what a drain suspended.
func (n *Node) Undrain(ctx context.Context) error {
	n.ledger.draining.Store(false)
	n.supervisors.suspendAll.Store(false)
	n.pools.refillNow()
	signal(n.blanks.wake)
	return n.RunAwaited(ctx)
}
