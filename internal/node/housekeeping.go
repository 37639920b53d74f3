package node

import (
	"context"
	"errors"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

const (
	expiryEvery = time.Second
	expiryBatch = 256
	tidyEvery   = 10 * time.Minute
	// collectDelay gathers the deletions that one collection serves.
	collectDelay   = 2 * time.Second
	eventRetention = 30 * 24 * time.Hour
)

// keepHouse does the node's periodic work. Expiry has a loop of its own, since a collection can be long.
func (n *Node) keepHouse(ctx context.Context) {
	report := func(what string, err error) {
		if err != nil && ctx.Err() == nil {
			n.log.Error(what, "error", err)
		}
	}
	n.spawn(func(ctx context.Context) {
		for sleep(ctx, expiryEvery) {
			report("expire sandboxes", n.expireDue(ctx))
		}
	})
	delay, collect := collectDelay, n.config.Store.Collect
	if n.catalog.Shared() {
		delay, collect = time.Minute, n.config.Store.CollectCache
	}
	tidy := time.NewTimer(time.Minute)
	defer tidy.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tidy.C:
			report("tidy up", n.Tidy(ctx))
			tidy.Reset(tidyEvery)
		case <-n.collectSoon:
			if sleep(ctx, delay) {
				report("collect snapshots", collect(ctx, n.liveObjects))
			}
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// retryTransient repeats background work, for about a minute, while it lacks room or a service is down.
func retryTransient(ctx context.Context, try func() error) error {
	for delay := time.Second; ; delay *= 2 {
		err := try()
		code := sandbox.CodeOf(err)
		transient := code == sandbox.CodeDiskFull || code == sandbox.CodeNoCapacity || code == sandbox.CodeUnavailable
		if !transient || delay > time.Minute || !sleep(ctx, delay) {
			return err
		}
	}
}

func (n *Node) expireDue(ctx context.Context) error {
	ids, err := n.catalog.DueSandboxes(ctx, n.config.ID, n.now(), expiryBatch)
	for _, id := range ids {
		if failure := n.expire(ctx, id); sandbox.CodeOf(failure) != sandbox.CodeSandboxNotFound {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// Tidy thins snapshots, and removes old events and all that nothing refers to.
// In a cluster the nodes take turns at what they share.
func (n *Node) Tidy(ctx context.Context) error {
	if n.catalog.Shared() {
		if turn, err := n.catalog.TakeTurn(ctx, "tidy", tidyEvery); !turn {
			return errors.Join(err, n.config.Store.CollectCache(ctx, n.liveObjects), n.pruneTemplates(ctx))
		}
	}
	return errors.Join(n.thin(ctx), n.expireBuilds(ctx), n.config.Store.Collect(ctx, n.liveObjects), n.pruneTemplates(ctx),
		n.catalog.DeleteEventsBefore(ctx, n.now().Add(-eventRetention)), n.catalog.ForgetCommits(ctx))
}

func (n *Node) thin(ctx context.Context) error {
	ids, err := n.catalog.SandboxesWithHistory(ctx)
	if err != nil {
		return err
	}
	for _, id := range ids {
		history, err := n.catalog.Snapshots(ctx, sandbox.SnapshotQuery{SandboxID: id})
		if err != nil {
			return err
		}
		if drop := snapshot.Thin(history.Items, n.now(), n.config.Snapshots.Retention); len(drop) > 0 {
			if err := n.catalog.DeleteSnapshots(ctx, drop...); err != nil {
				return err
			}
		}
	}
	return nil
}

// liveObjects returns what the store must keep, and drops the rest from the cache.
func (n *Node) liveObjects(ctx context.Context) (map[string]bool, error) {
	live, err := n.catalog.ObjectsInUse(ctx)
	if err == nil {
		n.cache.drop(func(e *cacheEntry) bool { return !live[e.object] })
	}
	return live, err
}
