package node_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestADeathRewindsToTheNewestSnapshot(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		sleeper := r.startSleeper(id)
		r.write(id, "saved")
		r.checkpoint(id)
		r.write(id, "later")
		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		wait(0)
		r.wantHistory(id, "snapshotted requested", "rewound runtime_died", "resumed runtime_died")
		r.wantNote(id, "saved")
		r.wantProcess(id, sleeper, true)

		// One that dies again at once waits for a request.
		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		wait(time.Minute)
		r.wantPhase(id, sandbox.PhaseRecovering)
		r.wantNote(id, "saved")
		equal(t, "the generation", r.Record(id).Generation, 3)

		r.Machine(id).Kill(sandbox.CauseOutOfMemory)
		wait(0)
		r.wantEnding(id, sandbox.CauseOutOfMemory)
		_, err := r.readNote(r.Agent(id))
		wantCode(t, err, sandbox.CodeSandboxGone)
	})
}

func TestAVMBootsFromItsDiskAfterAHostRestart(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		sleeper := r.startSleeper(id)
		r.write(id, "synced")
		r.Stop()
		r.Driver.Reboot()
		r.Restart()
		wait(0)
		r.wantHistory(id, "rewound host_restarted", "resumed host_restarted")
		r.wantNote(id, "synced")
		r.wantProcess(id, sleeper, false)
		r.wantMachines(1)
	}, onVMs)
}

func TestTheDeathOfAFrozenVMIsOneRewind(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.write(id, "synced")
		r.pause(id, sandbox.Pause{Freeze: true})
		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		wait(0)
		sb := r.resume(id, sandbox.Resume{})
		equal(t, "the generation", sb.Generation, 2)
		equal(t, "the cause", sb.Rewind.Cause, sandbox.CauseRuntimeDied)
		r.wantNote(id, "synced")

		r.pause(id, sandbox.Pause{})
		equal(t, "the generation after a reboot", r.resume(id, sandbox.Resume{Reboot: true}).Generation, 3)
	}, onVMs)
}

func TestARecoveryGivesUpUntilARequest(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.Driver.Fail(errOutage, fakedriver.Start)
		before := r.Driver.Count(fakedriver.Start)
		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		wait(10 * time.Minute)
		equal(t, "tries", r.Driver.Count(fakedriver.Start)-before, sandbox.MaxRecoveries)
		r.Driver.Heal()
		r.write(id, "back")
		r.wantPhase(id, sandbox.PhaseRunning)
	})
}

func TestAHungVMKeepsItsDiskUntilThatIsSaved(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.write(id, "precious")
		r.Store.Fail(errOutage, nodetest.Put)
		r.Machine(id).Stop()
		wait(5 * time.Minute)
		r.wantHistory(id, "snapshot_failed guest_hung")
		r.wantMachines(1)

		r.Store.Heal()
		wait(time.Minute)
		r.wantEnding(id, sandbox.CauseGuestHung)
		disk, err := r.Catalog.Snapshot(t.Context(), sandbox.DefaultTeam, r.Record(id).SnapshotID)
		check(t, err)
		_, err = r.Rollback(t.Context(), id, disk)
		check(t, err)
		r.wantNote(id, "precious")
	}, onVMs)
}

func TestAGuestThatAnswersAgainIsNotEnded(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.Machine(id).Stop()
		wait(70 * time.Second) // It has missed three requests, and the last is waiting.
		r.Machine(id).Continue()
		wait(5 * time.Minute)
		r.wantHistory(id)
	})
}

func TestARuntimeThatStopsInASnapshot(t *testing.T) {
	stopInCheckpoint := func(r rig) (id string, answer <-chan error) {
		id = r.create()
		r.Machine(id).Stop()
		return id, inBackground(func() error {
			_, err := r.Checkpoint(r.t.Context(), id, "")
			return err
		})
	}
	t.Run("is deleted at once", func(t *testing.T) {
		simulate(t, func(t *testing.T, r rig) {
			id, answer := stopInCheckpoint(r)
			queued := inBackground(func() error {
				_, _, err := r.Pause(t.Context(), id, sandbox.Pause{})
				return err
			})
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			check(t, r.Delete(ctx, id, sandbox.CauseRequested))
			wantCode(t, <-answer, sandbox.CodeUnavailable)
			wantCode(t, <-queued, sandbox.CodeUnavailable)
			r.wantMachines(0)
		})
	})
	t.Run("holds up no drain", func(t *testing.T) {
		simulate(t, func(t *testing.T, r rig) {
			id, answer := stopInCheckpoint(r)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			check(t, r.Drain(ctx))
			wantCode(t, <-answer, sandbox.CodeUnavailable)
			r.wantEnding(id, sandbox.CauseGuestHung)
		})
	})
	t.Run("holds up no drain's caller, and no close", func(t *testing.T) {
		simulate(t, func(t *testing.T, r rig) {
			r.Machine(r.create()).Stop()
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := r.Drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("the drain returned %v", err)
			}
			equal(t, "the drain's time", time.Since(began), time.Second)
			r.Stop()
			equal(t, "the time with the close", time.Since(began), 11*time.Second)
		})
	})
	t.Run("stops no other's rolling snapshots", func(t *testing.T) {
		simulate(t, func(t *testing.T, r rig) {
			hung := r.create()
			r.startSleeper(hung)
			wait(59 * time.Second)
			r.Machine(hung).Stop()
			sound := r.create()
			r.startSleeper(sound)
			wait(4*time.Minute + 30*time.Second)
			r.wantEnding(hung, sandbox.CauseGuestHung)
			equal(t, "the other's snapshots", r.countSnapshots(sound), 4)
		}, withRolling)
	})
}

func TestAFrozenSandboxWhoseRuntimeStopsEnds(t *testing.T) {
	for name, need := range map[string]func(r rig, id string){
		"at its deadline": func(r rig, id string) { r.setTimeout(id, time.Second) },
		"in a drain":      func(r rig, _ string) { check(r.t, r.Drain(r.t.Context())) },
		"at a resume": func(r rig, id string) {
			r.Machine(id).Hang(fakedriver.Thaw)
			_, _, err := r.Resume(r.t.Context(), id, sandbox.Resume{})
			wantCode(r.t, err, sandbox.CodeUnavailable)
		},
		"at a rollback": func(r rig, id string) {
			r.Machine(id).Hang(fakedriver.Freeze)
			_, err := r.Rollback(r.t.Context(), id, sandbox.Snapshot{})
			wantCode(r.t, err, sandbox.CodeUnavailable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r rig) {
				id := r.create(func(l *sandbox.Launch) { l.Sandbox.Lifecycle.OnTimeout = sandbox.TimeoutSuspend })
				r.pause(id, sandbox.Pause{Freeze: true})
				r.Machine(id).Stop()
				need(r, id)
				wait(5 * time.Minute)
				r.wantEnding(id, sandbox.CauseGuestHung)
			})
		})
	}
}

func TestASlowSnapshotThatMakesProgressIsNotEnded(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		m := r.Machine(id)
		m.Hang(fakedriver.Snapshot)
		answer := inBackground(func() error {
			_, err := r.Checkpoint(t.Context(), id, "")
			return err
		})
		for i := range 8 {
			wait(30 * time.Second)
			m.SetUsage(driver.Usage{CPU: time.Duration(i+1) * time.Second})
		}
		m.Heal()
		check(t, <-answer)
	})
}

func TestSandboxesOutliveTheServer(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		running, frozen := r.create(), r.create(waking)
		r.write(running, "kept")
		r.pause(frozen, sandbox.Pause{Freeze: true})
		// As if the server had died between a freeze and its commit.
		check(t, r.Machine(running).Freeze(t.Context()))
		r.Restart()
		r.wantNote(running, "kept")
		equal(t, "frozen", r.Machine(frozen).Frozen(), true)
		r.write(frozen, "woken")
		r.wantHistory(running)
	})
}

func TestAMachineThatWasNotAdopted(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		deleted, kept := r.create(), r.create()
		expiring := r.create(timingOut(sandbox.TimeoutEnd))
		r.write(kept, "kept")
		r.Driver.Fail(errors.New("the handle is unreadable"), fakedriver.Adopt)
		r.Restart()
		_, err := r.readNote(r.Agent(kept))
		wantCode(t, err, sandbox.CodeUnavailable)

		check(t, r.Delete(t.Context(), deleted, sandbox.CauseRequested))
		r.wantMachines(2)
		wait(10 * time.Second)
		r.wantEnding(expiring, sandbox.CauseTimeout)
		r.wantMachines(1)

		r.Driver.Heal()
		wait(time.Minute)
		r.wantNote(kept, "kept")
	})
}

func TestStoppedRuntimesDoNotHoldUpAStart(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		healthy, slow := r.create(), r.create()
		r.write(healthy, "served")
		r.write(slow, "late")
		r.Machine(slow).Hang(fakedriver.Thaw)
		var stopped []string
		for range 3 {
			id := r.create()
			r.Machine(id).Stop()
			r.Machine(id).Hang(fakedriver.Thaw)
			stopped = append(stopped, id)
		}
		began := time.Now()
		r.Restart()
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the start took %v", took)
		}
		r.wantNote(healthy, "served")

		r.Machine(slow).Heal()
		wait(5 * time.Minute)
		r.wantNote(slow, "late")
		for _, id := range stopped {
			r.wantEnding(id, sandbox.CauseGuestHung)
		}
	})
}

func TestARecordWithNoHandleRecovers(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.write(id, "saved")
		r.checkpoint(id)
		r.Stop()
		_, err := r.Catalog.UpdateSandbox(t.Context(), r.Record(id), func(sb *sandbox.Sandbox) { sb.Placement.Handle = nil }, noChange)
		check(t, err)
		r.Restart()
		wait(0)
		r.wantHistory(id, "snapshotted requested", "rewound node_lost", "resumed node_lost")
		r.wantNote(id, "saved")
	})
}

func TestRequireVMOutlastsTheCreate(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create(func(l *sandbox.Launch) { l.RequireVM = true })
		forked, free := r.fork(id), r.create()
		for _, id := range []string{id, forked, free} {
			r.write(id, "kept")
			r.pause(id, sandbox.Pause{FilesOnly: id == forked})
		}
		r.Config.Runtime = fakedriver.UserKernel
		r.Restart()

		for _, id := range []string{id, forked} {
			_, _, err := r.Resume(t.Context(), id, sandbox.Resume{Reboot: true})
			wantCode(t, err, sandbox.CodeUnsupported)
		}
		equal(t, "with its memory", r.resume(id, sandbox.Resume{}).Isolation, sandbox.IsolationVM)
		equal(t, "with no demand", r.resume(free, sandbox.Resume{Reboot: true}).Isolation, sandbox.IsolationUserKernel)
		r.wantNote(free, "kept")

		launch := nodetest.Launch()
		launch.RequireVM = true
		_, err := r.Create(t.Context(), launch)
		wantCode(t, err, sandbox.CodeUnsupported)
	}, onVMs)
}

func TestANodeWithNoRuntimeDoesNotStart(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		config := r.Config
		config.Runtime = "none"
		if _, err := node.Start(t.Context(), config); err == nil {
			t.Fatal("it started")
		}
	})
}
