package node_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestADeadlineIsMetOnTime(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		ends, extended := r.create(timingOut(sandbox.TimeoutEnd)), r.create(timingOut(sandbox.TimeoutEnd))
		suspends, files := r.create(timingOut(sandbox.TimeoutSuspend), waking), r.create(timingOut(sandbox.TimeoutSuspendFiles), waking)
		paused := r.create(timingOut(sandbox.TimeoutEnd))
		kept, lost := r.startSleeper(suspends), r.startSleeper(files)
		r.write(files, "kept")
		r.pause(paused, sandbox.Pause{})
		r.resume(extended, sandbox.Resume{Timeout: time.Hour})

		wait(10*time.Second - time.Millisecond)
		r.wantMachines(4)
		wait(time.Millisecond)
		r.wantMachines(1)
		r.wantEnding(ends, sandbox.CauseTimeout)
		r.wantEnding(paused, sandbox.CauseTimeout)
		r.wantHistory(suspends, "suspended timeout")
		r.wantProcess(suspends, kept, true)
		r.wantProcess(files, lost, false)
		r.wantNote(files, "kept")
	})
}

func TestAFailedSuspendAtTheDeadlineFreezes(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		left, woken := r.create(timingOut(sandbox.TimeoutSuspend)), r.create(timingOut(sandbox.TimeoutSuspend), waking)
		r.write(woken, "kept")
		r.Store.Fail(syscall.ENOSPC, nodetest.Put)
		wait(10*time.Second + time.Minute)

		// They were tried after 0, 1, 3, 7, 15 and 31 seconds.
		equal(t, "tries", r.Store.Count(nodetest.Put), 2*6)
		r.wantHistory(left, "snapshot_failed timeout", "frozen timeout")
		r.wantStopped(r.Machine(left))

		r.wantNote(woken, "kept")
		policy, _ := r.Gateway.Policy(r.Machine(woken))
		equal(t, "the default of a woken sandbox", policy.Default, "")
		equal(t, "its deadline", r.Record(woken).Deadline, time.Time{})

		r.Store.Heal()
		wait(time.Minute)
		r.wantHistory(left, "snapshot_failed timeout", "frozen timeout", "suspended timeout")
		r.wantPhase(woken, sandbox.PhaseRunning)
	})
}

func TestFilesThatCannotBeExportedFallBackToAFullSuspend(t *testing.T) {
	sabotage := map[string]func(*fakedriver.Machine){
		"refused": func(m *fakedriver.Machine) {
			m.Agent.Fail(wire.Errorf(wire.CodeUnsupported, "a path is too long"), wire.OpScan)
		},
		"stalled": func(m *fakedriver.Machine) { m.Agent.Hang(wire.OpScan) },
	}
	for name, prevent := range sabotage {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r rig) {
				id := r.create(timingOut(sandbox.TimeoutSuspendFiles), waking)
				sleeper, m := r.startSleeper(id), r.Machine(id)
				r.write(id, "kept")
				prevent(m)
				wait(10 * time.Second)
				if policy, open := r.Gateway.Policy(m); open && policy.Default != sandbox.Deny {
					t.Errorf("past its deadline the guest has the policy %+v", policy)
				}
				wait(time.Minute)
				r.wantHistory(id, "snapshot_failed timeout", "suspended timeout")
				r.wantNote(id, "kept")
				r.wantProcess(id, sleeper, false)
			})
		})
	}
}

func TestADeadlineStopsASandboxWithoutTheCatalog(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create(timingOut(sandbox.TimeoutEnd))
		r.write(id, "kept")
		m, repair := r.Machine(id), r.BreakCatalog()
		wait(20 * time.Second)
		r.wantStopped(m)
		_, err := r.readNote(r.Agent(id))
		wantCode(t, err, sandbox.CodeUnavailable)
		r.wantStopped(m)

		// Its record says that it runs, so it can still be given more time.
		repair()
		r.setTimeout(id, time.Hour)
		wait(0)
		policy, _ := r.Gateway.Policy(m)
		if m.Frozen() || policy.Default == sandbox.Deny {
			t.Fatalf("with more time the machine is frozen: %v, with the policy %+v", m.Frozen(), policy)
		}
		r.wantNote(id, "kept")
	})
}

func TestADeadlineInterruptsARollingSnapshot(t *testing.T) {
	hangs := map[string]func(rig){
		"in the store":  func(r rig) { r.Store.Hang(nodetest.Put) },
		"in the driver": func(r rig) { r.Driver.Hang(fakedriver.Snapshot) },
	}
	for name, hang := range hangs {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r rig) {
				// One of them has the node's only turn, if it has few CPUs.
				ids := []string{r.create(), r.create()}
				for _, id := range ids {
					r.startSleeper(id)
					r.setTimeout(id, 72*time.Second)
				}
				hang(r)
				wait(72 * time.Second)
				for _, id := range ids {
					r.wantEnding(id, sandbox.CauseTimeout)
				}
			}, withRolling)
		})
	}
}

func TestAMachineThatCannotBeFrozenAtItsDeadlineIsEnded(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create(timingOut(sandbox.TimeoutSuspend))
		r.Machine(id).Fail(syscall.EIO, fakedriver.Freeze)
		wait(10 * time.Second)
		r.wantEnding(id, sandbox.CauseGuestHung)
		r.wantMachines(0)
	})
}

func TestADeadlineInterruptsARequestThatLetsTheGuestRun(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		checkpointing, pausing := r.create(timingOut(sandbox.TimeoutEnd)), r.create(timingOut(sandbox.TimeoutEnd))
		r.Store.Hang(nodetest.Put)
		checkpoint := inBackground(func() error {
			_, err := r.Checkpoint(t.Context(), checkpointing, "")
			return err
		})
		pause := inBackground(func() error {
			_, _, err := r.Pause(t.Context(), pausing, sandbox.Pause{ClearDeadline: true})
			return err
		})
		wait(20 * time.Second)
		wantCode(t, <-checkpoint, sandbox.CodeUnavailable)
		r.wantEnding(checkpointing, sandbox.CauseTimeout)

		// A pause that was asked for in time has stopped its guest, and may finish.
		wait(time.Minute)
		equal(t, "frozen", r.Machine(pausing).Frozen(), true)
		r.Store.Heal()
		check(t, <-pause)
		wait(time.Minute)
		r.wantPhase(pausing, sandbox.PhaseSuspended)
	})
}
