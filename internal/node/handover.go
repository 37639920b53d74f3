package node

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Release gives a sandbox that has no machine to another node. If it has one after all, it stays.
func (n *Node) Release(ctx context.Context, id, to string) error {
	op, err := n.lock(ctx, id)
	if err != nil {
		return err
	}
	defer op.end()
	if op.sb.State.Resident() {
		return nil
	}
	return op.commit(ctx, func(sb *sandbox.Sandbox) { sb.Node, sb.Epoch = to, sb.Epoch+1 }, noChange)
}

// Halt stops every sandbox in the background, once the node's permit has lapsed.
// They may be running elsewhere by now.
func (n *Node) Halt() {
	for _, r := range n.allResidents() {
		r.interruptRolling()
		n.spawn(func(ctx context.Context) {
			unlock, err := n.sandboxLocks.Lock(r.ctx, r.id)
			if err != nil {
				return
			}
			defer unlock()
			if n.resident(r.id) != r || n.config.Permit() == nil {
				return
			}
			r.shut()
			if err := r.machine.Freeze(ctx); err != nil {
				n.log.Error("freeze a sandbox of a node that is cut off", "sandbox", r.id, "error", err)
			}
		})
	}
}

// DropTaken destroys the machines of the sandboxes that were taken from the
// node, and waits out the operations that began before. The permit must stay
// lapsed until it has succeeded, and nothing more may be taken meanwhile.
func (n *Node) DropTaken(ctx context.Context) error {
	for _, id := range n.sandboxLocks.Held() {
		unlock, err := n.sandboxLocks.Lock(ctx, id)
		if err != nil {
			return err
		}
		unlock()
	}
	for _, r := range n.allResidents() {
		if err := n.dropIfTaken(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) dropIfTaken(ctx context.Context, r *resident) error {
	unlock, err := n.sandboxLocks.Lock(ctx, r.id)
	if err != nil {
		return err
	}
	defer unlock()
	sb, err := n.catalog.Sandbox(ctx, r.id)
	if err != nil && sandbox.CodeOf(err) != sandbox.CodeSandboxNotFound {
		return err
	}
	if sb.Epoch != r.current().Epoch {
		n.log.Warn("destroying the machine of a sandbox that has moved", "sandbox", r.id)
		n.remove(r)
	}
	return nil
}

// Continue undoes Halt in the background, once the permit is back.
func (n *Node) Continue() {
	for _, r := range n.allResidents() {
		n.spawn(func(context.Context) {
			n.persist(r, "continue a sandbox", func(ctx context.Context, op *operation) error {
				err := op.reconcile(ctx)
				if err == nil && op.sb.State == sandbox.Running {
					op.syncClock(ctx, r)
				}
				return err
			})
		})
	}
}
