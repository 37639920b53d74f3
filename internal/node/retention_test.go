package node

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// TestAWeekOfRetention runs the real catalog and store under a fake clock.
func TestAWeekOfRetention(t *testing.T) {
	synctest.Test(t, testAWeekOfRetention)
}

func testAWeekOfRetention(t *testing.T) {
	const week, step = 7 * 24 * time.Hour, 50 * time.Minute
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, dir, now := t.Context(), t.TempDir(), time.Now()
	advance := func(d time.Duration) {
		time.Sleep(d)
		now = time.Now()
	}
	records, err := catalog.Open(ctx, filepath.Join(dir, "catalog.db"))
	must(err)
	defer records.Close()
	store, err := snapshot.Open(ctx, snapshot.Config{Dir: filepath.Join(dir, "store")})
	must(err)
	b := &base{catalog: records, runtimes: new(runtimeSet), config: Config{Store: store, Snapshots: SnapshotPolicy{Retention: week}}.withDefaults()}
	h := &housekeeper{base: b, snapshots: newSnapshotStorage(b)}
	must(records.EnsureTeam(ctx, sandbox.Team{ID: sandbox.DefaultTeam}))
	must(records.InsertSandbox(ctx, sandbox.Sandbox{ID: "box", Team: sandbox.DefaultTeam, State: sandbox.Suspended, CreatedAt: now}, noChange))

	take := func(id string, kind sandbox.SnapshotKind) {
		must(os.WriteFile(filepath.Join(dir, "in", "state"), []byte(id+" "+rand.Text()), 0o600))
		_, err := store.Put(ctx, id, filepath.Join(dir, "in"))
		must(err)
		snap := sandbox.Snapshot{ID: id, Object: id, Team: sandbox.DefaultTeam, SandboxID: "box", Kind: kind, CreatedAt: now}
		_, err = records.UpdateSandbox(ctx, sandbox.Sandbox{ID: "box"}, func(sb *sandbox.Sandbox) { sb.SnapshotID = id },
			catalog.Change{Snapshots: []sandbox.Snapshot{snap}})
		must(err)
	}
	// tidy returns the history, oldest first, after checking that the store has just that.
	tidy := func() []sandbox.Snapshot {
		must(h.thin(ctx))
		must(h.collect(ctx, true))
		history, err := records.Snapshots(ctx, sandbox.SnapshotQuery{PageRequest: sandbox.PageRequest{OldestFirst: true}})
		must(err)
		for _, snap := range history.Items {
			out := t.TempDir()
			must(store.Get(ctx, snap.Object, out))
			if state, err := os.ReadFile(filepath.Join(out, "state")); !strings.HasPrefix(string(state), snap.ID+" ") {
				t.Fatalf("snapshot %s holds %q (%v)", snap.ID, state, err)
			}
		}
		if packs, err := os.ReadDir(filepath.Join(dir, "store", "packs")); len(packs) != len(history.Items) {
			t.Fatalf("%d packs for %d snapshots (%v)", len(packs), len(history.Items), err)
		}
		return history.Items
	}

	must(os.Mkdir(filepath.Join(dir, "in"), 0o700))
	take("origin", sandbox.SnapshotOrigin)
	advance(time.Second)
	take("checkpoint", sandbox.SnapshotCheckpoint)
	var history []sandbox.Snapshot
	for i := range int(9 * 24 * time.Hour / step) {
		advance(step)
		take(fmt.Sprint("rolling", i), sandbox.SnapshotRolling)
		if i%32 == 0 {
			if history = tidy(); (history[0].ID == "origin") != (time.Duration(i+1)*step < week) {
				t.Fatalf("after %v the oldest snapshot is %s", time.Duration(i+1)*step, history[0].ID)
			}
		}
	}
	history = tidy()
	if oldest := now.Sub(history[1].CreatedAt); history[0].ID != "checkpoint" || oldest > week || oldest < week-7*time.Hour || len(history) < 45 || len(history) > 56 {
		t.Fatalf("%d snapshots are kept; the oldest rolling one is %v old", len(history), oldest)
	}

	// A sandbox that was rolled back keeps the snapshot that it would recover from.
	pinned, newest := history[1].ID, history[len(history)-1].ID
	_, err = records.UpdateSandbox(ctx, sandbox.Sandbox{ID: "box"}, func(sb *sandbox.Sandbox) { sb.SnapshotID = pinned }, noChange)
	must(err)
	advance(52 * week)
	if history = tidy(); len(history) != 3 || history[1].ID != pinned || history[2].ID != newest {
		t.Fatalf("after a year: %+v", history)
	}
}
