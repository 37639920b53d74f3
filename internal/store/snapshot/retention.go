package snapshot

import (
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// tiers says how far apart the snapshots younger than an age are kept. Each
// spacing divides the next, so a snapshot that one tier drops is never one that
// a later tier would have kept.
var tiers = []struct{ age, spacing time.Duration }{
	{15 * time.Minute, 0},
	{time.Hour, 5 * time.Minute},
	{24 * time.Hour, time.Hour},
	{7 * 24 * time.Hour, 6 * time.Hour},
	{1<<63 - 1, 24 * time.Hour},
}

// Thin returns the snapshots of one sandbox that should go: those older than
// retention, and all but the last of each period, where periods grow with age.
// An origin goes by retention alone. Checkpoints stay, and so does the newest of the rest.
func Thin(snapshots []sandbox.Snapshot, now time.Time, retention time.Duration) (drop []sandbox.Snapshot) {
	aging := slices.DeleteFunc(slices.Clone(snapshots), func(s sandbox.Snapshot) bool {
		return s.Kind == sandbox.SnapshotCheckpoint
	})
	slices.SortStableFunc(aging, func(a, b sandbox.Snapshot) int { return a.CreatedAt.Compare(b.CreatedAt) })
	for i := 0; i < len(aging)-1; i++ {
		at, next := aging[i].CreatedAt, aging[i+1].CreatedAt
		// The younger one's age decides, so that a period is thinned only as far as all of it may be.
		spacing := spacingAt(now.Sub(next))
		crowded := spacing > 0 && at.Truncate(spacing).Equal(next.Truncate(spacing))
		if now.Sub(at) > retention || (crowded && aging[i].Kind != sandbox.SnapshotOrigin) {
			drop = append(drop, aging[i])
		}
	}
	return drop
}

func spacingAt(age time.Duration) (spacing time.Duration) {
	for _, tier := range tiers {
		spacing = tier.spacing
		if age < tier.age {
			break
		}
	}
	return spacing
}
