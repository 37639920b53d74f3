package node_test

import (
	"archive/tar"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

var noChange catalog.Change

func TestPauseAndResume(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		sleeper := r.startSleeper(id)
		r.write(id, "kept")
		for _, pause := range []sandbox.Pause{{Freeze: true}, {}} {
			for _, wantChanged := range []bool{true, false} {
				_, changed, err := r.Pause(t.Context(), id, pause)
				check(t, err)
				equal(t, "changed", changed, wantChanged)
			}
			r.checkpoint(id)
			_, err := r.readNote(r.Agent(id))
			wantCode(t, err, sandbox.CodeSandboxPaused)
			if pause.Freeze {
				equal(t, "frozen after a checkpoint", r.Machine(id).Frozen(), true)
			}
			equal(t, "the generation", r.resume(id, sandbox.Resume{}).Generation, 1)
			r.wantProcess(id, sleeper, true)
		}

		larger := sandbox.Resume{Reboot: true, Resources: sandbox.Resources{DiskMiB: 2048}}
		_, _, err := r.Resume(t.Context(), id, larger)
		wantCode(t, err, sandbox.CodeConflict)
		r.pause(id, sandbox.Pause{Freeze: true})
		sb := r.resume(id, larger)
		if sb.Resources.DiskMiB != 2048 || sb.Generation != 2 || !sb.Rewind.ProcessesLost {
			t.Fatalf("after a reboot: %+v", sb)
		}
		r.wantNote(id, "kept")
		r.wantProcess(id, sleeper, false)
		r.wantMachines(1)
	}, onVMs)
}

func TestAFailedRequestLeavesTheSandboxAsItWas(t *testing.T) {
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r rig) {
				id := r.create()
				r.write(id, "saved")
				snap := r.checkpoint(id)
				r.write(id, "later")

				repair := begin(r)
				_, _, pauseErr := r.Pause(t.Context(), id, sandbox.Pause{})
				_, checkpointErr := r.Checkpoint(t.Context(), id, "")
				_, rollbackErr := r.Rollback(t.Context(), id, snap)
				for _, err := range []error{pauseErr, checkpointErr, rollbackErr} {
					if err == nil || name != "catalog down" && sandbox.CodeOf(err) == sandbox.CodeInternal {
						t.Errorf("a request returned %v (%s)", err, sandbox.CodeOf(err))
					}
				}
				repair()
				r.wantNote(id, "later")
				equal(t, "the generation", r.Record(id).Generation, 1)
				r.wantMachines(1)
			}, nodetest.NoSnapshotCache)
		})
	}
}

func TestRollbackAndCopies(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		sleeper := r.startSleeper(id)
		r.write(id, "good")
		snap := r.checkpoint(id)
		r.write(id, "bad")
		sb, err := r.Rollback(t.Context(), id, snap)
		check(t, err)
		if sb.Generation != 2 || sb.Rewind.SnapshotID != snap.ID || sb.Rewind.ProcessesLost {
			t.Fatalf("after the rollback: %+v", sb)
		}
		r.wantNote(id, "good")

		same := r.create(func(l *sandbox.Launch) { l.From = &snap })
		resized := r.create(func(l *sandbox.Launch) { l.From, l.Sandbox.Resources.MemoryMiB = &snap, 512 })
		check(t, r.Delete(t.Context(), id, sandbox.CauseRequested))
		wait(time.Minute) // The store is collected.
		for copyID, alive := range map[string]bool{same: true, resized: false} {
			r.Machine(copyID).Kill(sandbox.CauseRuntimeDied)
			r.wantNote(copyID, "good")
			r.wantProcess(copyID, sleeper, alive)
		}

		launch := nodetest.Launch()
		launch.From = &snap
		_, err = r.Create(t.Context(), launch)
		wantCode(t, err, sandbox.CodeSnapshotNotFound)
		_, err = r.readNote(r.Agent(id))
		wantCode(t, err, sandbox.CodeSandboxGone)
	}, nodetest.NoSnapshotCache)
}

func TestAForksOriginIsStoredAfterAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		parent := r.create()
		r.write(parent, "inherited")
		r.Store.Fail(errOutage, nodetest.Upload)
		id := r.fork(parent)
		wait(10 * time.Minute)
		r.wantHistory(id, "snapshot_failed requested")

		r.Store.Heal()
		wait(time.Minute)
		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		r.wantNote(id, "inherited")
	})
}

func TestAnOriginThatNoCopyNeedsIsGivenUp(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.Store.Fail(errOutage, nodetest.Put)
		check(t, r.Delete(t.Context(), r.fork(r.create()), sandbox.CauseRequested))
		wait(5 * time.Minute)
		equal(t, "tries", r.Store.Count(nodetest.Put), 1)
	})
}

func TestIdlenessAndRetention(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		retained := func(l *sandbox.Launch) { l.Sandbox.Lifecycle.Retention = time.Minute }
		quiet, command, computing := r.create(idling, retained), r.create(idling), r.create(idling)
		sleeper := r.startSleeper(command)
		for second := range 40 {
			r.Machine(computing).SetUsage(driver.Usage{CPU: time.Duration(second) * time.Second})
			wait(time.Second)
		}
		r.wantHistory(quiet, "suspended idle")
		r.wantHistory(command)
		r.wantHistory(computing)

		check(t, r.Agent(command).Signal(t.Context(), sleeper, 9))
		wait(time.Minute)
		r.wantHistory(command, "suspended idle")
		r.wantHistory(computing, "suspended idle")
		r.wantDeleted(quiet)
	})
}

func TestRollingSnapshotsFollowChange(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		untouched, written, busy := r.create(), r.create(), r.create()
		optedOut := r.create(func(l *sandbox.Launch) { l.Sandbox.Lifecycle.RollingSnapshots = false })
		r.write(written, "once")
		r.startSleeper(busy)
		r.startSleeper(optedOut)
		wait(3*time.Minute + time.Second)
		for id, want := range map[string]int{untouched: 0, written: 1, busy: 3, optedOut: 0} {
			equal(t, "snapshots", r.countSnapshots(id), want)
		}

		// A request does not wait for one that is being stored.
		r.Store.Hang(nodetest.Put)
		wait(time.Minute)
		began := time.Now()
		r.pause(busy, sandbox.Pause{Freeze: true})
		equal(t, "the wait", time.Since(began), 0)
		r.wantHistory(busy, "snapshotted schedule", "snapshotted schedule", "snapshotted schedule", "frozen requested")
	}, withRolling)
}

func TestUpdateAndMetrics(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.write(id, "12345")
		_, err := r.Update(t.Context(), id, sandbox.Update{Network: &sandbox.Network{Egress: sandbox.Egress{Default: sandbox.Deny}}})
		check(t, err)
		policy, _ := r.Gateway.Policy(r.Machine(id))
		equal(t, "the default in force", policy.Default, sandbox.Deny)

		metrics, err := r.Metrics(t.Context(), id)
		check(t, err)
		equal(t, "the disk used", metrics[0].DiskUsed, 5)
		r.Machine(id).SetUsage(driver.Usage{CPU: time.Second})
		wait(5 * time.Second)
		metrics, err = r.Metrics(t.Context(), id)
		check(t, err)
		equal(t, "the CPU used", metrics[1].CPUPercent, 20)
	})
}

func TestSnapshotsAreReadByThrowawayMachines(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.write(id, "seen")
		whole := r.checkpoint(id)
		r.pause(id, sandbox.Pause{FilesOnly: true})
		for _, snap := range []sandbox.Snapshot{whole, r.checkpoint(id)} {
			check(t, r.Inspect(t.Context(), snap, func(guest *agent.Client) error {
				note, err := r.readNote(guest)
				equal(t, "the note", note, "seen")
				return err
			}))
			dir, remove, err := r.WorkDir()
			check(t, err)
			check(t, r.WriteChanges(t.Context(), snap, filepath.Join(dir, "layer")))
			layer, err := os.Open(filepath.Join(dir, "layer"))
			check(t, err)
			first, err := tar.NewReader(layer).Next()
			check(t, err)
			equal(t, "the changed file", first.Name, "note")
			check(t, layer.Close())
			remove()
		}
		r.wantMachines(0)

		scratch, err := r.Scratch(t.Context(), node.ScratchSpec{Image: nodetest.Image, Resources: nodetest.Resources})
		check(t, err)
		check(t, scratch.Agent().Ping(t.Context()))
		scratch.Close()
		r.wantMachines(0)
	})
}

func TestANodeThatIsCutOff(t *testing.T) {
	var cutOff atomic.Bool
	permit := func(c *node.Config) {
		c.Permit = func() error {
			if cutOff.Load() {
				return sandbox.ErrNotHere
			}
			return nil
		}
	}
	simulate(t, func(t *testing.T, r rig) {
		stays, taken, released := r.create(), r.create(), r.create()
		r.write(stays, "kept")
		r.pause(released, sandbox.Pause{})
		check(t, r.Release(t.Context(), released, "other"))
		_, _, err := r.Resume(t.Context(), released, sandbox.Resume{})
		equal(t, "a released sandbox's resume", err, sandbox.ErrNotHere)

		// Its sandboxes stop even if a request waits for the store.
		r.Store.Hang(nodetest.Put)
		checkpoint := inBackground(func() error {
			_, err := r.Checkpoint(t.Context(), stays, "")
			return err
		})
		cutOff.Store(true)
		r.Halt()
		wait(3 * time.Second)
		wantCode(t, <-checkpoint, sandbox.CodeUnavailable)
		wait(5 * time.Minute)
		equal(t, "both frozen", r.Machine(stays).Frozen() && r.Machine(taken).Frozen(), true)

		move := func(sb *sandbox.Sandbox) { sb.Node, sb.Epoch = "other", sb.Epoch+1 }
		_, err = r.Catalog.UpdateSandbox(t.Context(), r.Record(taken), move, noChange)
		check(t, err)
		check(t, r.DropTaken(t.Context()))
		r.wantMachines(1)
		cutOff.Store(false)
		r.Continue()
		wait(0)
		equal(t, "frozen", r.Machine(stays).Frozen(), false)
		r.wantNote(stays, "kept")
	}, permit)
}

func TestUnusedTemplateSnapshotsAreRemoved(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		check(t, r.Prepare(t.Context(), nodetest.Image, nodetest.Resources, nil))
		r.create() // It marks the snapshot as used, in simulated time.
		for _, c := range []struct {
			unused time.Duration
			boots  int
		}{{6 * 24 * time.Hour, 0}, {8 * 24 * time.Hour, 1}} {
			r.Stop()
			wait(c.unused)
			r.Restart()
			check(t, r.Tidy(t.Context()))
			before := r.Driver.Count(fakedriver.Start)
			check(t, r.Prepare(t.Context(), nodetest.Image, nodetest.Resources, nil))
			equal(t, "boots", r.Driver.Count(fakedriver.Start)-before, c.boots)
		}
	})
}

// An older release indexed a displaced sandbox by its retention, and not by a deadline that suspends.
func TestRecordsThatAnOlderReleaseIndexed(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		early, late := r.create(), r.create(timingOut(sandbox.TimeoutSuspend))
		r.displace()
		r.AlterCatalog(`UPDATE sandboxes SET due_at = CASE id WHEN '` + early + `' THEN 1 END`)
		wait(time.Minute)
		r.wantPhase(early, sandbox.PhaseDisplaced)
		due, err := r.Catalog.DueSandboxes(t.Context(), r.Config.ID, time.Now(), 10)
		check(t, err)
		equal(t, "sandboxes that are still due", len(due), 0)

		_, err = r.readNote(r.Agent(late))
		wantCode(t, err, sandbox.CodeSandboxPaused)
		r.wantHistory(late, "suspended memory_pressure", "suspended timeout")
	})
}
