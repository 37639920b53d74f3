package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// VerifySnapshot reads all of a snapshot's content, repairs what it can, and records whether it is damaged.
func (n *Node) VerifySnapshot(ctx context.Context, snap sandbox.Snapshot) (sandbox.Verification, error) {
	release, err := n.snapshots.hold(ctx, snap)
	if err != nil {
		return sandbox.Verification{}, err
	}
	defer release()
	limited, cancel := context.WithTimeout(ctx, 2*copyTimeout(snap.SizeBytes))
	defer cancel()
	found, err := n.config.Store.Verify(limited, snap.Object)
	if err != nil {
		return found, explainStoreTimeout(err)
	}
	return found, n.recordVerification(ctx, snap.Object, found)
}

// recordVerification also has a running sandbox take a new snapshot, if the one that it would recover from is damaged.
func (n *Node) recordVerification(ctx context.Context, object string, found sandbox.Verification) error {
	if found != (sandbox.Verification{}) {
		n.log.Error("an object in the snapshot store was damaged", "object", object, "repaired_chunks", found.Repaired, "lost_chunks", found.Lost)
	}
	changed, err := n.catalog.SetDamaged(ctx, object, found.Lost > 0, time.Now())
	for _, snap := range changed {
		if r := n.sandboxes.resident(snap.SandboxID); r != nil && snap.Damaged && r.current().SnapshotID == snap.ID {
			r.noteSnapshotLost()
		}
	}
	return err
}

// scrub reads the store a little at a time, to find damage before a restore does.
func (n *Node) scrub(ctx context.Context) {
	period := n.config.Snapshots.ScrubPeriod
	interval := min(max(period/16, time.Second), tidyInterval)
	for period > 0 && sleep(ctx, interval) {
		if err := n.scrubDue(ctx, period, interval); err != nil && ctx.Err() == nil {
			n.log.Error("scrub the snapshot store", "error", err)
		}
	}
}

// scrubDue does one round. In a cluster the nodes take turns at the bucket.
func (n *Node) scrubDue(ctx context.Context, period, interval time.Duration) (err error) {
	bucket := true
	if n.catalog.Shared() {
		if bucket, err = n.catalog.TakeTurn(ctx, "scrub", interval); err != nil {
			return err
		}
	}
	found, err := n.config.Store.Scrub(ctx, period, bucket)
	objectsInUse := sync.OnceValues(func() (map[string]bool, error) { return n.catalog.ObjectsInUse(ctx) })
	for object, verification := range found {
		// The scrub may have met the object half stored or half deleted, so a loss is confirmed first.
		if verification.Lost > 0 {
			inUse, failure := objectsInUse()
			if inUse[object] {
				verification, failure = n.config.Store.Verify(ctx, object)
			}
			if err = errors.Join(err, failure); failure != nil || !inUse[object] {
				continue
			}
		}
		err = errors.Join(err, n.recordVerification(ctx, object, verification))
	}
	return err
}
