package node

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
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
	if err := op.catalog.CheckQuota(ctx, next); err != nil {
		return err
	}
	ctx = forTeam(ctx, next.Team)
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
		m, cold, err = op.restore(ctx, next, snap, how.reboot)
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

// unpacked is a snapshot's content in a directory, which must not be changed.
type unpacked struct {
	sandbox.Snapshot
	dir string
	// runtime has dir in its storage. It is the snapshot's own, unless the snapshot has a layer.
	runtime *runtimeDriver
	release func()
}

func (u *unpacked) layerPath() string { return filepath.Join(u.dir, snapshot.LayerFile) }

func (n *Node) unpack(ctx context.Context, snap sandbox.Snapshot) (*unpacked, error) {
	d := n.primary
	if !snap.HasLayer() {
		var err error
		if d, err = n.runtimes.get(snap.Stamp.Runtime); err != nil {
			n.log.Error("read a snapshot", "snapshot", snap.ID, "error", err)
			return nil, sandbox.Errorf(sandbox.CodeUnsupported, "snapshot %s needs the %s runtime, which does not work on this host", snap.ID, snap.Stamp.Runtime).
				WithHint("Export it on a host where that runtime works, and import it here.")
		}
	}
	if err := n.fetchBuild(ctx, d, snap.Stamp); err != nil {
		return nil, err
	}
	unhold, err := n.holdSnapshot(ctx, snap)
	if err != nil {
		return nil, err
	}
	defer unhold()
	entry, err := n.cache.get(ctx, n.config.Store, d, snap.Object)
	if err != nil {
		return nil, err
	}
	return &unpacked{Snapshot: snap, dir: entry.dir, runtime: d, release: func() { n.cache.put(entry) }}, nil
}

// restore returns a machine with snap's state, activated as sb. cold is why it
// booted from the files alone, or empty if it has the snapshot's memory.
//
// An existing sandbox keeps its runtime for as long as it keeps its memory. A
// new one, which has no Runtime yet, always gets this node's own.
func (n *Node) restore(ctx context.Context, sb sandbox.Sandbox, snap sandbox.Snapshot, reboot bool) (m *machine, cold sandbox.Cause, err error) {
	from, err := n.unpack(ctx, snap)
	if err != nil {
		return nil, "", err
	}
	defer from.release()
	spec := driver.Spec{Resources: sb.Resources, From: from.dir}
	if !snap.FilesOnly {
		if spec.Root, err = n.config.Images.FindRoot(ctx, snap.Root); err != nil {
			return nil, "", err
		}
	}
	native := snap.Stamp.Runtime == n.config.Runtime
	switch {
	case reboot || !snap.HasMemory() || sb.Resources != snap.Resources:
		cold = sandbox.CauseReboot
	case !native && (sb.Runtime == "" || snap.HasLayer()):
		cold = sandbox.CauseIncompatible
	default:
		if m, err = n.startAs(ctx, from.runtime, spec, sb); !errors.Is(err, driver.ErrIncompatible) {
			return m, "", err
		}
		n.log.Warn("booting a snapshot from its files", "snapshot", snap.ID, "reason", err)
		cold = sandbox.CauseIncompatible
	}
	// A runtime's own disk is faster to boot from than a layer, but can't change its size.
	if native && !snap.HasLayer() && sb.Resources.DiskMiB == snap.Resources.DiskMiB {
		spec.Cold = true
		m, err = n.startAs(ctx, from.runtime, spec, sb)
	} else {
		m, err = n.bootFiles(ctx, sb, from)
	}
	return m, cold, snapshot.Explain(err)
}

// startAs starts a machine from a snapshot directory and activates it as sb.
func (n *Node) startAs(ctx context.Context, d *runtimeDriver, spec driver.Spec, sb sandbox.Sandbox) (*machine, error) {
	m, err := n.startMachine(ctx, d, spec)
	if err != nil {
		return nil, err
	}
	activate := n.activate
	if spec.Cold {
		activate = n.activateCold
	}
	if err := activate(ctx, m, sb); err != nil {
		n.destroy(m)
		return nil, err
	}
	return m, nil
}

// activateCold activates a machine that has just booted, and runs its image's start command.
func (n *Node) activateCold(ctx context.Context, m *machine, sb sandbox.Sandbox) error {
	image, err := n.config.Images.Image(ctx, sb.Image)
	if err != nil {
		return err
	}
	if err := n.activate(ctx, m, sb); err != nil {
		return err
	}
	return m.agent.Boot(ctx, image.Config)
}
