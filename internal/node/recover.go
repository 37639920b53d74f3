package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// crashLoop is how soon after a recovery a sandbox must die again to be left
// suspended until a request wants it.
const crashLoop = 30 * time.Second

// adoptAll takes over the machines that the catalog names, and sweeps the rest.
func (n *Node) adoptAll(ctx context.Context) error {
	page, err := n.catalog.Sandboxes(ctx, sandbox.Query{Node: n.config.ID, States: []sandbox.State{sandbox.Running, sandbox.Frozen}})
	if err != nil {
		return err
	}
	builds, err := n.catalog.BuildsInUse(ctx)
	if err != nil {
		return err
	}
	keep := map[string]bool{}
	adopted := map[*machine]sandbox.Sandbox{}
	for _, sb := range page.Items {
		keep[sb.Placement.MachineID] = true
		if m, err := n.adopt(ctx, sb); err != nil {
			n.log.Error("adopt a sandbox", "sandbox", sb.ID, "error", err)
		} else {
			adopted[m] = sb
		}
	}
	for _, d := range n.runtimes.all() {
		err = errors.Join(err, d.Sweep(ctx, keep, builds))
	}
	if err = errors.Join(err, n.config.Links.Sweep(keep)); err != nil {
		n.log.Error("sweep what an earlier server left", "error", err)
	}
	// Settling may start a recovery, and no machine may start during a sweep.
	for m, sb := range adopted {
		n.settle(sb, m)
	}
	return nil
}

func (n *Node) adopt(ctx context.Context, sb sandbox.Sandbox) (*machine, error) {
	d, err := n.runtimes.get(sb.Runtime)
	if err != nil {
		return nil, err
	}
	m := &machine{id: sb.Placement.MachineID, runtime: d, root: sb.Placement.Root, resources: sb.Resources}
	if sb.Placement.Handle == nil {
		m.Machine = lostMachine{}
	} else if m.Machine, err = d.Adopt(ctx, sb.Placement.Handle); err != nil {
		return nil, err
	}
	link, err := n.config.Links.Open(m.id)
	if errors.Is(err, fs.ErrNotExist) {
		link, err = nil, nil
	}
	if err == nil {
		err = n.connect(m, link)
	}
	if err == nil && !m.dead() {
		// The server may have died between the change and its commit.
		set := m.Thaw
		if sb.State == sandbox.Frozen {
			set = m.Freeze
		}
		if err = set(ctx); err == nil {
			err = n.attach(ctx, m, sb, true)
		}
	}
	if err != nil && !m.dead() {
		m.disconnect()
		return nil, err
	}
	n.ledger.count(m.resources)
	return m, nil
}

// bury records the death of the sandbox's machine. After a fault of the
// platform the sandbox is rewound, if it allows that; otherwise it ends.
func (op *operation) bury(ctx context.Context, ending sandbox.Ending) error {
	ctx = context.WithoutCancel(ctx)
	var salvaged []sandbox.Snapshot
	switch c, err := op.salvage(ctx); {
	case err == nil:
		defer c.release()
		salvaged = append(salvaged, c.Snapshot)
	case !errors.Is(err, driver.ErrNoDisk) && ending.Cause != sandbox.CauseGuestHung:
		// The machine stays, and its disk with it, for another try.
		return fmt.Errorf("save the disk of a dead machine: %w", err)
	}
	op.log.Warn("a machine died", "sandbox", op.sb.ID, "cause", ending.String())
	sb := op.sb
	for _, disk := range salvaged {
		sb.SnapshotID = disk.ID
	}
	if !sb.RecoversFrom(ending.Cause) {
		return op.finish(ctx, ending, salvaged...)
	}

	from := sandbox.Snapshot{CreatedAt: sb.CreatedAt}
	if len(salvaged) > 0 {
		from = salvaged[0]
	} else if sb.SnapshotID != "" {
		var err error
		if from, err = op.catalog.Snapshot(ctx, sb.Team, sb.SnapshotID); sandbox.CodeOf(err) == sandbox.CodeSnapshotNotFound {
			// It was deleted while the sandbox was being rolled back to it.
			return op.finish(ctx, ending)
		} else if err != nil {
			return err
		}
	}
	err := op.commit(ctx, func(next *sandbox.Sandbox) { next.RewindTo(from, ending.Cause, op.now()) },
		happened(sandbox.EventRewound, ending.Cause, ending.Detail, salvaged...))
	if err == nil && (sb.Rewind == nil || !sb.Rewind.Cause.PlatformFault() || op.now().Sub(sb.Rewind.At) > crashLoop) {
		op.spawn(func(ctx context.Context) { op.finishRecovery(ctx, sb.ID) })
	}
	return err
}

// salvage stores the disk of a dead machine.
func (op *operation) salvage(ctx context.Context) (*captured, error) {
	m := op.resident.machine
	c, err := op.newCapture(sandbox.SnapshotSuspend)
	if err != nil {
		return nil, err
	}
	c.DiskOnly, c.Stamp = true, m.runtime.info.Stamp
	if err = m.Salvage(ctx, c.dir); err == nil {
		err = op.keep(ctx, c)
	}
	if err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

// finishRecovery runs an awaited sandbox again. If it keeps failing, the next request tries.
func (n *Node) finishRecovery(ctx context.Context, id string) {
	err := retryTransient(ctx, func() error { return n.runAwaited(ctx, id) })
	if err != nil && ctx.Err() == nil && sandbox.CodeOf(err) != sandbox.CodeSandboxNotFound && !errors.Is(err, sandbox.ErrNotHere) {
		n.log.Error("recover a sandbox", "sandbox", id, "error", err)
	}
}

func (n *Node) runAwaited(ctx context.Context, id string) error {
	select {
	case n.recoveries <- struct{}{}:
		defer func() { <-n.recoveries }()
	case <-ctx.Done():
		return ctx.Err()
	}
	_, err := n.run(ctx, id, func(ctx context.Context, op *operation) error {
		if !op.sb.Awaited() {
			return nil
		}
		return op.ensureRunning(ctx, true)
	})
	return err
}
