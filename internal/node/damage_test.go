package node_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// suspectStore is a store whose scrub calls each object in suspects lost. Verify agrees where the value is true.
type suspectStore struct {
	node.Store
	suspects *sync.Map
}

func (s suspectStore) Scrub(context.Context, time.Duration, bool) (map[string]sandbox.Verification, error) {
	found := map[string]sandbox.Verification{}
	for object := range s.suspects.Range {
		found[object.(string)] = sandbox.Verification{Lost: 1}
	}
	return found, nil
}

func (s suspectStore) Verify(ctx context.Context, object string) (sandbox.Verification, error) {
	if lost, _ := s.suspects.Load(object); lost == true {
		return sandbox.Verification{Lost: 1}, nil
	}
	return s.Store.Verify(ctx, object)
}

func TestOnlyALossThatLastsMarksASnapshot(t *testing.T) {
	var suspects sync.Map
	simulate(t, func(t *testing.T, r rig) {
		snap := r.checkpoint(r.create())
		for _, lasts := range []bool{false, true} {
			suspects.Store(snap.Object, lasts)
			wait(time.Minute)
			stored, err := r.Catalog.Snapshot(t.Context(), snap.Team, snap.ID)
			check(t, err)
			equal(t, "damaged", stored.Damaged, lasts)
		}
	}, func(c *node.Config) { c.Store, c.Snapshots.ScrubPeriod = suspectStore{c.Store, &suspects}, time.Minute })
}
