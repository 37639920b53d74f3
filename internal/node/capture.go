package node

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/brig-sandbox/brig/internal/catalog"
	"github.com/brig-sandbox/brig/internal/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/snapshot"
)

// layerFile is the only file of a files-only snapshot.
const layerFile = "layer.tar"

var noChange catalog.Change

// SnapshotPolicy is how a node takes and keeps snapshots.
type SnapshotPolicy struct {
	// Interval is the least time between rolling snapshots of a sandbox. Zero turns them off.
	Interval time.Duration
	// Retention is how long rolling snapshots are kept.
	Retention time.Duration
	// StallBudget is the share of its time that a sandbox may stand still for them.
	StallBudget float64
	// CacheBytes bounds the snapshots kept unpacked for a fast restore.
	CacheBytes int64
}

// captured is a snapshot in a directory, on its way to the store and the catalog.
type captured struct {
	sandbox.Snapshot
	dir string
	// release gives up the directory and the hold on the store's object.
	release func()
}

// newCapture describes a snapshot of the sandbox as it is now, with an empty directory.
func (op *operation) newCapture(kind sandbox.SnapshotKind) (*captured, error) {
	sb, m, id := op.sb, op.resident.machine, sandbox.NewID("s")
	dir, err := m.runtime.newWorkDir()
	if err != nil {
		return nil, err
	}
	unhold := op.config.Store.Hold(id)
	return &captured{
		Snapshot: sandbox.Snapshot{
			ID: id, Object: id, Team: sb.Team, SandboxID: sb.ID, Kind: kind, CreatedAt: op.now(), Generation: sb.Generation,
			Root: m.root, TemplateID: sb.TemplateID, TemplateName: sb.TemplateName, Image: sb.Image, Resources: sb.Resources, Env: sb.Env,
		},
		dir:     dir,
		release: func() { unhold(); _ = os.RemoveAll(dir) },
	}, nil
}

// capture writes the sandbox's state to a directory, and leaves its machine thawed.
func (op *operation) capture(ctx context.Context, kind sandbox.SnapshotKind, filesOnly bool) (*captured, error) {
	m := op.resident.machine
	if err := m.Thaw(ctx); err != nil {
		return nil, err
	}
	c, err := op.newCapture(kind)
	if err != nil {
		return nil, err
	}
	if filesOnly {
		c.FilesOnly, c.Root = true, ""
		err = op.writeLayer(ctx, m, filepath.Join(c.dir, layerFile))
	} else {
		taken, failure := m.Snapshot(context.WithoutCancel(ctx), c.dir)
		c.Stamp, c.Stall, err = taken.Stamp, taken.Stall, failure
	}
	if err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

func (op *operation) writeLayer(ctx context.Context, m *machine, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	return errors.Join(op.exportChanges(ctx, m, op.sb.Image, w), w.Flush(), f.Close())
}

// exportChanges writes what differs between m's files and its image as a layer.
func (n *Node) exportChanges(ctx context.Context, m *machine, image string, w io.Writer) error {
	before, err := n.config.Images.Listing(ctx, image)
	if err != nil {
		return err
	}
	after, err := layer.Scan(ctx, m.agent)
	if err != nil {
		return err
	}
	return layer.Export(ctx, m.agent, layer.Diff(before, after), w)
}

// keep makes c durable in the store. Unless it is a rolling snapshot, which is
// seldom restored, its directory goes to the cache.
func (n *Node) keep(ctx context.Context, c *captured) error {
	stats, err := n.config.Store.Put(ctx, c.Object, c.dir)
	if err != nil {
		return err
	}
	c.SizeBytes, c.AddedBytes, c.OffHost = stats.Size, stats.Added, n.config.Store.OffHost()
	if c.Kind != sandbox.SnapshotRolling {
		n.cache.add(c.Object, c.dir)
	}
	return nil
}

// snapshotFailed puts a failure in the sandbox's history, and returns it as a user may see it.
func (op *operation) snapshotFailed(ctx context.Context, cause sandbox.Cause, err error) error {
	if ctx.Err() != nil {
		return err
	}
	err = snapshot.Explain(err)
	detail := "the server's log has the cause"
	if shown, ok := errors.AsType[*sandbox.Error](err); ok {
		detail = shown.Message
	}
	return errors.Join(err, op.commit(ctx, func(*sandbox.Sandbox) {}, happened(sandbox.EventSnapshotFailed, cause, detail)))
}

// snapshot stores the state of a resident sandbox, which carries on.
func (op *operation) snapshot(ctx context.Context, kind sandbox.SnapshotKind, name string, cause sandbox.Cause) (sandbox.Snapshot, error) {
	r := op.resident
	mark := r.changeMark()
	c, err := op.captureLive(ctx, kind)
	if err == nil {
		defer c.release()
		c.Name = name
		mark.cpu = r.cpuTime()
		err = op.keep(ctx, c)
	}
	if err == nil {
		err = op.commit(ctx, func(sb *sandbox.Sandbox) { sb.SnapshotID = c.ID }, happened(sandbox.EventSnapshotted, cause, c.ID, c.Snapshot))
	}
	if err != nil {
		return sandbox.Snapshot{}, op.snapshotFailed(ctx, cause, err)
	}
	r.snapshotted(c.Snapshot, mark)
	return c.Snapshot, nil
}

// captureLive is capture for a sandbox that stays as its record says.
func (op *operation) captureLive(ctx context.Context, kind sandbox.SnapshotKind) (*captured, error) {
	c, err := op.capture(ctx, kind, false)
	if op.sb.State == sandbox.Running {
		op.syncClock(ctx, op.resident)
	} else if failure := op.reconcile(ctx); failure != nil {
		op.log.Error("freeze after a snapshot", "sandbox", op.sb.ID, "error", failure)
	}
	return c, err
}

// Checkpoint takes a snapshot that is kept until it is deleted. It wakes nothing.
func (n *Node) Checkpoint(ctx context.Context, id, name string) (snap sandbox.Snapshot, err error) {
	n.resident(id).interruptRolling()
	_, err = n.run(ctx, id, func(ctx context.Context, op *operation) (err error) {
		if op.sb.SnapshotID == "" {
			err = op.ensureRunningIfSuspended(ctx)
		}
		if err != nil {
			return err
		}
		if op.resident != nil {
			snap, err = op.snapshot(ctx, sandbox.SnapshotCheckpoint, name, sandbox.CauseRequested)
			return err
		}
		// The snapshot that the sandbox sleeps in is its state now.
		if snap, err = n.catalog.Snapshot(ctx, op.sb.Team, op.sb.SnapshotID); err != nil {
			return err
		}
		snap.ID, snap.Kind, snap.Name, snap.CreatedAt, snap.AddedBytes = sandbox.NewID("s"), sandbox.SnapshotCheckpoint, name, n.now(), 0
		return op.commit(ctx, func(*sandbox.Sandbox) {}, happened(sandbox.EventSnapshotted, sandbox.CauseRequested, snap.ID, snap))
	})
	return snap, err
}

func (op *operation) ensureRunningIfSuspended(ctx context.Context) error {
	if op.resident != nil {
		return nil
	}
	return op.ensureRunning(ctx, true)
}
