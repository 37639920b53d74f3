package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// moveBatch is how many sandboxes are moved before their new nodes are told to run them.
const moveBatch = 64

// moveAll calls move for a node's sandboxes in the given states, or in any. move
// returns the node that it chose, which is then told to run what is awaited.
func (r *Router) moveAll(ctx context.Context, node string, states []sandbox.State, move func(sandbox.Sandbox) (peer.Target, error)) (failures error) {
	q := sandbox.Query{Node: node, States: states, PageRequest: sandbox.PageRequest{Limit: moveBatch}}
	for {
		page, err := r.catalog.Sandboxes(ctx, q)
		if err != nil {
			return err
		}
		var mu sync.Mutex
		takers := map[string]peer.Target{}
		unmoved := each(page.Items, func(sb sandbox.Sandbox) error {
			to, err := move(sb)
			// It has been moved or deleted meanwhile.
			if code := sandbox.CodeOf(err); code == sandbox.CodeSandboxNotFound || code == sandbox.CodeConflict {
				return nil
			} else if err != nil {
				return fmt.Errorf("sandbox %s: %w", sb.ID, err)
			}
			mu.Lock()
			defer mu.Unlock()
			takers[to.Node] = to
			return nil
		})
		failures = cmp.Or(failures, unmoved, each(slices.Collect(maps.Values(takers)), func(to peer.Target) error {
			_, err := runAwaited.Do(ctx, to, none{})
			return err
		}))
		if q.Cursor = page.Next; q.Cursor == "" {
			return failures
		}
	}
}

// heir returns the node that should have a sandbox next. Only one that is about to run counts against it.
func (r *Router) heir(ctx context.Context, sb sandbox.Sandbox, keepMemory bool) (peer.Target, error) {
	d, err := r.demandOf(ctx, sb)
	if err != nil {
		return peer.Target{}, err
	}
	if !sb.Awaited() && sb.State != sandbox.Running {
		// It is placed again when it wakes.
		return r.Place(Demand{Image: sb.Image, From: d.From, Refused: []string{sb.Node}})
	}
	d.Refused, d.KeepMemory = []string{sb.Node}, keepMemory
	return r.Place(d)
}

func (r *Router) handOverAll(ctx context.Context) error {
	return each(r.targets(func(l *listing) bool { return l.Leaving && l.Serving }), func(from peer.Target) error { return r.handOver(ctx, from) })
}

// handOver asks a leaving node to release the sandboxes that it has suspended.
// One that was running goes only where its processes can carry on.
func (r *Router) handOver(ctx context.Context, from peer.Target) error {
	return r.moveAll(ctx, from.Node, []sandbox.State{sandbox.Suspended, sandbox.Ended}, func(sb sandbox.Sandbox) (peer.Target, error) {
		to, err := r.heir(ctx, sb, true)
		if err != nil {
			return to, err
		}
		if _, err = releaseSandbox.Do(ctx, from, about[string]{sb.ID, to.Node}); errors.Is(err, sandbox.ErrNotHere) {
			if now, failure := r.catalog.Sandbox(ctx, sb.ID); failure != nil || now.Node != from.Node {
				err = failure
			}
		}
		return to, err
	})
}

func (r *Router) recoverLost(ctx context.Context) error {
	nodes, err := r.catalog.Nodes(ctx)
	for _, node := range nodes {
		if node.Lost {
			err = errors.Join(err, r.moveAll(ctx, node.ID, nil, func(sb sandbox.Sandbox) (peer.Target, error) { return r.take(ctx, sb) }))
		}
	}
	return err
}

// take gives a lost node's sandbox to another. One that had a machine goes back
// to its newest snapshot, or ends. While there is no heir, it waits for its node.
func (r *Router) take(ctx context.Context, sb sandbox.Sandbox) (peer.Target, error) {
	to, err := r.heir(ctx, sb, false)
	if err != nil {
		return to, err
	}
	from, recovers := sandbox.Snapshot{CreatedAt: sb.CreatedAt}, sb.RecoversFrom(sandbox.CauseNodeLost)
	if sb.State.Resident() && sb.SnapshotID != "" {
		if from, err = r.catalog.Snapshot(ctx, sb.Team, sb.SnapshotID); sandbox.CodeOf(err) == sandbox.CodeSnapshotNotFound {
			recovers = false
		} else if err != nil {
			return to, err
		}
	}
	now, ending := time.Now(), sandbox.Ending{Cause: sandbox.CauseNodeLost, Detail: "its node stopped answering"}
	var change catalog.Change
	if sb.State.Resident() {
		change.Events = []sandbox.Event{{At: now, Type: sandbox.EventEnded, Cause: ending.Cause, Detail: ending.Detail}}
		if recovers {
			change.Events[0].Type = sandbox.EventRewound
		}
	}
	_, err = r.catalog.TakeSandbox(ctx, sb, func(sb *sandbox.Sandbox) {
		if sb.State.Resident() && recovers {
			sb.RewindTo(from, ending.Cause, now)
		} else if sb.State.Resident() {
			sb.End(ending, now)
		}
		sb.Node, sb.Epoch = to.Node, sb.Epoch+1
	}, change)
	return to, err
}
