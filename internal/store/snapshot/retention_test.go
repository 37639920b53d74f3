package snapshot

import (
	"slices"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestThinOverNineDays(t *testing.T) {
	const week = 7 * 24 * time.Hour
	start := time.Date(2030, 1, 1, 0, 0, 30, 0, time.UTC)
	kept := []sandbox.Snapshot{{ID: "checkpoint", Kind: sandbox.SnapshotCheckpoint, CreatedAt: start}}
	thin := func(now time.Time) {
		for _, gone := range Thin(kept, now, week) {
			kept = slices.DeleteFunc(kept, func(s sandbox.Snapshot) bool { return s.ID == gone.ID })
		}
	}
	now := start
	for ; now.Sub(start) < 9*24*time.Hour; now = now.Add(2 * time.Minute) {
		kept = append(kept, sandbox.Snapshot{ID: now.String(), Kind: sandbox.SnapshotRolling, CreatedAt: now})
		thin(now)
	}
	if oldest := now.Sub(kept[1].CreatedAt); len(kept) > 70 || oldest > week+2*time.Minute || oldest < week-6*time.Hour {
		t.Fatalf("%d snapshots are kept, the oldest %v old", len(kept), oldest)
	}
	for i := 2; i < len(kept); i++ {
		age, gap := now.Sub(kept[i].CreatedAt), kept[i].CreatedAt.Sub(kept[i-1].CreatedAt)
		if gap > spacingAt(age)+2*time.Minute {
			t.Errorf("a gap of %v at the age of %v", gap, age)
		}
	}

	newest := kept[len(kept)-1].ID
	thin(now.Add(52 * week))
	if len(kept) != 2 || kept[0].ID != "checkpoint" || kept[1].ID != newest {
		t.Fatalf("after a year: %v", kept)
	}
}
