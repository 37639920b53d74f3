package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/failpoint"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// flushPatience bounds the wait for a VM to write its cached changes.
const flushPatience = 30 * time.Second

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
			ID: id, Object: id, Team: sb.Team, SandboxID: sb.ID, Kind: kind, CreatedAt: op.now(), Generation: sb.Generation, Node: sb.Node,
			Root: m.root, TemplateID: sb.TemplateID, TemplateName: sb.TemplateName, Image: sb.Image, Resources: sb.Resources, Env: sb.Env,
			Egress: sandbox.Egress{Default: sb.Network.Egress.Default, Rules: sb.Network.Egress.Rules},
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
		err = op.writeLayer(ctx, m.agent, op.sb, filepath.Join(c.dir, snapshot.LayerFile))
	} else {
		op.flush(ctx, m)
		taken, failure := m.Snapshot(context.WithoutCancel(ctx), c.dir)
		c.Stamp, c.Stall, err = taken.Stamp, taken.Stall, failure
	}
	if err != nil {
		if nearlyFull(c.dir) {
			err = errors.Join(err, syscall.ENOSPC)
		}
		c.release()
		return nil, op.explainFault(m, err)
	}
	failpoint.Reach("snapshot-captured")
	return c, nil
}

// flush lets the disk of a VM's next snapshot boot without its memory. gVisor caches nothing.
func (n *Node) flush(ctx context.Context, m *machine) {
	if m.runtime.info.Isolation == sandbox.IsolationUserKernel {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	if err := m.agent.Flush(ctx); err != nil {
		n.log.Warn("flush a guest's disk", "machine", m.id, "error", err)
	}
}

// nearlyFull reports whether dir's disk is out of room. A runtime says so only in words of its own.
func nearlyFull(dir string) bool {
	var disk syscall.Statfs_t
	return syscall.Statfs(dir, &disk) == nil && disk.Bavail*uint64(disk.Bsize) < 16<<20
}

// keep makes c durable in the store. Unless it is a rolling snapshot, which is
// seldom restored, its directory goes to the cache.
func (n *Node) keep(ctx context.Context, c *captured) (err error) {
	ctx, end := telemetry.Phase(ctx, "store_snapshot")
	defer end(&err)
	if err := n.shareNeeds(ctx, c.Snapshot); err != nil {
		return err
	}
	stats, err := n.config.Store.Put(ctx, c.Object, c.dir)
	if err != nil {
		return err
	}
	failpoint.Reach("snapshot-stored")
	c.SizeBytes, c.AddedBytes, c.OffHost = stats.Size, stats.Added, n.config.Store.OffHost()
	if c.Kind != sandbox.SnapshotRolling {
		n.cache.add(c.Object, c.dir)
	}
	return nil
}

// snapshotFailed puts a failure in the sandbox's history, and returns it as a user may see it.
func (op *operation) snapshotFailed(ctx context.Context, cause sandbox.Cause, err error) error {
	signal(op.collectSoon)
	if ctx.Err() != nil {
		return err
	}
	op.log.Warn("a snapshot failed", "sandbox", op.sb.ID, "error", err)
	if err = snapshot.Explain(err); sandbox.CodeOf(err) == sandbox.CodeDiskFull {
		op.cache.drop(func(*cacheEntry) bool { return true })
	}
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
