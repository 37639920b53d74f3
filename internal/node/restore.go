package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// revival says how a sandbox gets a new machine.
type revival struct {
	// snapshotID is empty to start again from the template.
	snapshotID string
	reboot     bool
	resources  sandbox.Resources
	cause      sandbox.Cause
	// rewind is set if the snapshot is not the sandbox's present.
	rewind bool
	// edit, if set, changes the record in the same commit.
	edit func(*sandbox.Sandbox)
}

// Rollback puts a sandbox in any state back to a snapshot, and runs it. After a
// failure the sandbox is as it was.
func (n *Node) Rollback(ctx context.Context, id string, to sandbox.Snapshot) (sandbox.Sandbox, error) {
	n.resident(id).interruptRolling()
	op, err := n.begin(ctx, id)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer op.end()
	ctx = context.WithoutCancel(ctx)
	// Two machines never run as one sandbox.
	if r := op.resident; r != nil {
		r.shut()
		err = r.machine.Freeze(ctx)
	}
	if err == nil {
		err = op.revive(ctx, revival{snapshotID: to.ID, resources: to.Resources, cause: sandbox.CauseRollback, rewind: true})
	}
	if err != nil && op.resident != nil {
		err = errors.Join(err, op.reconcile(ctx))
	}
	return op.sb, err
}

// revive restores and activates a machine, commits it, and only then lets calls in.
func (op *operation) revive(ctx context.Context, how revival) error {
	defer op.pools.foreground()()
	next := op.sb
	next.Resources = how.resources.Or(next.Resources)
	if how.rewind {
		next.Generation++
	}
	var (
		snap sandbox.Snapshot
		m    *machine
		cold sandbox.Cause
		err  error
	)
	if how.snapshotID == "" {
		m, err = op.freshMachine(ctx, next)
	} else if snap, err = op.catalog.Snapshot(ctx, next.Team, how.snapshotID); err == nil {
		var release func()
		if release, err = op.holdSnapshot(ctx, snap); err == nil {
			defer release()
			m, cold, err = op.restore(ctx, next, snap, how.reboot)
		}
	}
	if err != nil {
		return err
	}

	change := happened(sandbox.EventResumed, how.cause, snap.ID)
	switch {
	case how.rewind:
		next.Rewind = op.rewindTo(snap, how.cause, cold != "")
		change = happened(sandbox.EventRewound, how.cause, snap.ID)
	case cold != "" && op.sb.Recovering:
		next.Rewind = op.rewindTo(snap, op.sb.Rewind.Cause, true)
	case cold != "":
		next.Generation++
		m.conns.SetGeneration(next.Generation)
		next.Rewind = op.rewindTo(snap, cold, true)
		change.Events = append(change.Events, sandbox.Event{Type: sandbox.EventRewound, Cause: cold, Detail: snap.ID})
	}
	err = op.commit(ctx, func(sb *sandbox.Sandbox) {
		op.place(sb, m)
		sb.Generation, sb.Rewind, sb.SnapshotID, sb.Recovering = next.Generation, next.Rewind, snap.ID, false
		if how.edit != nil {
			how.edit(sb)
		}
	}, change)
	if err != nil {
		op.destroy(m)
		return err
	}
	op.settle(op.sb, m)
	op.resident = op.Node.resident(op.sb.ID)
	return nil
}

func (n *Node) rewindTo(snap sandbox.Snapshot, cause sandbox.Cause, processesLost bool) *sandbox.Rewind {
	return &sandbox.Rewind{At: n.now(), Cause: cause, To: snap.CreatedAt, SnapshotID: snap.ID, ProcessesLost: processesLost}
}

// holdSnapshot keeps a snapshot's content in the store. It fails if the snapshot has been deleted.
func (n *Node) holdSnapshot(ctx context.Context, snap sandbox.Snapshot) (release func(), err error) {
	release = n.config.Store.Hold(snap.Object)
	if _, err := n.catalog.Snapshot(ctx, snap.Team, snap.ID); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// originOf returns the record that gives a copy its own claim on snap's content.
func originOf(copyID string, snap sandbox.Snapshot) sandbox.Snapshot {
	snap.ID, snap.SandboxID, snap.Kind, snap.Name = sandbox.NewID("s"), copyID, sandbox.SnapshotOrigin, ""
	snap.Generation, snap.AddedBytes = 1, 0
	return snap
}

// restore returns a machine with snap's state, activated as sb. cold is why it
// booted from the files alone, or empty if it has the snapshot's memory.
func (n *Node) restore(ctx context.Context, sb sandbox.Sandbox, snap sandbox.Snapshot, reboot bool) (m *machine, cold sandbox.Cause, err error) {
	d := n.primary
	if !snap.FilesOnly {
		if d, err = n.runtimes.get(snap.Stamp.Runtime); err != nil {
			return nil, "", err
		}
	}
	entry, err := n.cache.get(ctx, n.config.Store, d, snap.Object)
	if err != nil {
		return nil, "", err
	}
	defer n.cache.put(entry)
	if snap.FilesOnly {
		m, err = n.bootLayer(ctx, sb, filepath.Join(entry.dir, layerFile))
		return m, sandbox.CauseReboot, err
	}

	root, err := n.config.Images.FindRoot(snap.Root)
	if err != nil {
		return nil, "", err
	}
	if sb.Resources.DiskMiB != snap.Resources.DiskMiB {
		return nil, "", sandbox.Errorf(sandbox.CodeUnsupported, "a snapshot with memory keeps its disk's size of %d MiB", snap.Resources.DiskMiB).
			WithHint("Suspend the sandbox with its files only, then resume it at the new size.")
	}
	spec := driver.Spec{Root: root, Resources: sb.Resources, From: entry.dir}
	cold = sandbox.CauseReboot
	if !reboot && !snap.DiskOnly && sb.Resources == snap.Resources {
		if m, err = n.startAs(ctx, d, spec, sb); !errors.Is(err, driver.ErrIncompatible) {
			return m, "", err
		}
		cold = sandbox.CauseIncompatible
	}
	spec.Cold = true
	m, err = n.startAs(ctx, d, spec, sb)
	return m, cold, err
}

// startAs starts a machine from a snapshot directory and activates it as sb.
func (n *Node) startAs(ctx context.Context, d *runtimeDriver, spec driver.Spec, sb sandbox.Sandbox) (*machine, error) {
	m, err := n.startMachine(ctx, d, spec)
	if err != nil {
		return nil, err
	}
	if err = n.activate(ctx, m, sb); err == nil && spec.Cold {
		var image sandbox.Image
		if image, err = n.config.Images.Image(ctx, sb.Image); err == nil {
			err = m.agent.Boot(ctx, image.Config)
		}
	}
	if err != nil {
		n.destroy(m)
		return nil, err
	}
	return m, nil
}

// bootLayer starts sb's template and applies a layer of changed files to it.
func (n *Node) bootLayer(ctx context.Context, sb sandbox.Sandbox, path string) (*machine, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, err := n.freshMachine(ctx, sb)
	if err != nil {
		return nil, err
	}
	if err := m.agent.ApplyLayer(ctx, f); err != nil {
		n.destroy(m)
		return nil, err
	}
	return m, nil
}
