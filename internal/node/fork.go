package node

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// Fork makes each of copies from one snapshot of a sandbox, which runs on.
// The snapshot reaches the store in the background, as the copies' origin.
func (n *Node) Fork(ctx context.Context, id string, copies []sandbox.Launch) ([]sandbox.Forked, error) {
	defer n.pools.foreground()()
	n.resident(id).interruptRolling()
	var (
		c    *captured
		from *machine
	)
	parent, err := n.run(ctx, id, func(ctx context.Context, op *operation) (err error) {
		if err := op.ensureRunning(ctx, true); err != nil {
			return err
		}
		from = op.resident.machine
		if c, err = op.captureLive(ctx, sandbox.SnapshotOrigin); err != nil {
			return op.snapshotFailed(ctx, sandbox.CauseRequested, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	root, err := n.config.Images.FindRoot(ctx, c.Root)
	if err != nil {
		c.release()
		return nil, err
	}

	ctx = forTeam(ctx, parent.Team)
	forked := make([]sandbox.Forked, len(copies))
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for i, launch := range copies {
		group.Go(func() error {
			launch.Sandbox.Generation, launch.Sandbox.Network = 1, parent.Network
			if forked[i].Err = n.catalog.CheckQuota(ctx, launch.Sandbox); forked[i].Err != nil {
				return nil
			}
			m, err := n.startAs(ctx, from.runtime, driver.Spec{Root: root, Resources: c.Resources, From: c.dir}, launch.Sandbox)
			if err == nil {
				forked[i].Sandbox, err = n.insert(ctx, launch, m, noChange)
			}
			forked[i].Err = err
			return nil
		})
	}
	_ = group.Wait()
	n.spawn(func(ctx context.Context) {
		defer c.release()
		if err := n.keepOrigin(ctx, c, forked); err != nil && ctx.Err() == nil {
			n.log.Error("store the origin of forks", "sandbox", id, "error", err)
		}
	})
	return forked, nil
}

// keepOrigin gives c to the copies that have no snapshot of their own yet.
func (n *Node) keepOrigin(ctx context.Context, c *captured, forked []sandbox.Forked) error {
	defer signal(n.collectSoon) // The copies may all be gone.
	if err := retryTransient(ctx, func() error { return n.keep(ctx, c) }); err != nil {
		return err
	}
	for _, f := range forked {
		if f.Err != nil {
			continue
		}
		err := retryTransient(ctx, func() error { return n.giveOrigin(ctx, f.Sandbox.ID, c.Snapshot) })
		if code := sandbox.CodeOf(err); err != nil && code != sandbox.CodeSandboxNotFound && code != sandbox.CodeSandboxGone {
			return err
		}
	}
	return nil
}

func (n *Node) giveOrigin(ctx context.Context, id string, snap sandbox.Snapshot) error {
	_, err := n.run(ctx, id, func(ctx context.Context, op *operation) error {
		if op.sb.SnapshotID != "" {
			return nil
		}
		origin := originOf(id, snap)
		return op.commit(ctx, func(sb *sandbox.Sandbox) { sb.SnapshotID = origin.ID }, catalog.Change{Snapshots: []sandbox.Snapshot{origin}})
	})
	return err
}
