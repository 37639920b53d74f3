package node_test

import (
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func ofTeam(team string) func(*sandbox.Launch) {
	return func(l *sandbox.Launch) { l.Sandbox.Team = team }
}

func (r rig) addTeam(id string, quota sandbox.Quota) {
	check(r.t, r.Catalog.EnsureTeam(r.t.Context(), sandbox.Team{ID: id, Quota: quota}))
}

// grow changes the size of a machine's disk, and lets the node notice.
func (r rig) grow(m *fakedriver.Machine, mib int64) {
	before, _ := m.DiskBytes()
	m.SetDiskBytes(before + mib<<20)
	r.Host.UsedDiskMiB.Add(mib)
	wait(2 * time.Second)
}

func (r rig) storage(team string) sandbox.Storage {
	r.t.Helper()
	storage, err := r.Catalog.Storage(r.t.Context(), team)
	check(r.t, err)
	return storage
}

func (r rig) wantStoppedFor(id string, cause sandbox.Cause, code sandbox.Code) {
	r.t.Helper()
	equal(r.t, "why it was stopped", r.Record(id).StoppedFor, cause)
	equal(r.t, "frozen", r.Machine(id).Frozen(), true)
	_, err := r.readNote(r.Agent(id))
	wantCode(r.t, err, code)
	_, _, err = r.Resume(r.t.Context(), id, sandbox.Resume{})
	wantCode(r.t, err, code)
}

func TestOnlyTheSandboxThatGrowsPastTheQuotaIsStopped(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.addTeam("small", sandbox.Quota{StorageMiB: 50})
		still, growing := r.create(ofTeam("small")), r.create(ofTeam("small"), waking)
		r.write(growing, "kept")
		sleeper := r.startSleeper(growing)
		r.grow(r.Machine(still), 30)
		equal(t, "the storage", r.storage("small"), sandbox.Storage{Sandboxes: 30 << 20})
		r.grow(r.Machine(growing), 30)
		r.wantPhase(still, sandbox.PhaseRunning)
		r.wantStoppedFor(growing, sandbox.CauseStorageQuota, sandbox.CodeQuotaExceeded)

		r.Restart()
		wait(2 * time.Second)
		r.wantPhase(still, sandbox.PhaseRunning)
		r.wantStoppedFor(growing, sandbox.CauseStorageQuota, sandbox.CodeQuotaExceeded)

		check(t, r.Delete(t.Context(), still, sandbox.CauseRequested))
		r.wantNote(growing, "kept")
		r.wantProcess(growing, sleeper, true)
		equal(t, "why it was stopped", r.Record(growing).StoppedFor, "")
		wait(time.Second)
		equal(t, "the storage", r.storage("small"), sandbox.Storage{Sandboxes: 30 << 20})
	})
}

func TestAShortDiskStopsTheOneThatGrows(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.addTeam("modest", sandbox.Quota{})
		greedy, modest := r.create(waking), r.create(ofTeam("modest"))
		reserveMiB := r.Info().Disk.Reserve >> 20
		r.grow(r.Machine(greedy), nodetest.HostMiB-reserveMiB-10)
		r.wantPhase(greedy, sandbox.PhaseRunning)
		r.grow(r.Machine(greedy), 20)
		r.wantHistory(greedy, "frozen disk_full")
		r.wantStoppedFor(greedy, sandbox.CauseDiskFull, sandbox.CodeDiskFull)
		_, err := r.Checkpoint(t.Context(), greedy, "")
		wantCode(t, err, sandbox.CodeDiskFull)

		r.grow(r.Machine(modest), 100)
		r.checkpoint(modest)
		// Something that is no team's takes the first half of the reserve.
		r.Host.UsedDiskMiB.Add(reserveMiB / 2)
		r.pause(modest, sandbox.Pause{})
	})
}

func TestACallThatMayNotWakeLearnsOfAStopOnceThereIsRoom(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.grow(r.Machine(id), nodetest.HostMiB-r.Info().Disk.Reserve>>20+10)
		r.Host.UsedDiskMiB.Store(0)
		wait(2 * time.Second)
		_, err := r.readNote(r.Agent(id))
		wantCode(t, err, sandbox.CodeDiskFull)
		_, _, err = r.Resume(t.Context(), id, sandbox.Resume{})
		check(t, err)
	})
}

func TestAWarmPoolCountsAgainstItsTeam(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.addTeam("small", sandbox.Quota{Sandboxes: 2, StorageMiB: 50})
		r.SetPool("small", nodetest.Image, nodetest.Resources, 5, 5)
		wait(5 * time.Second)
		r.wantMachines(2)
		r.wantWaiting(nodetest.Image, "2 of its 2 sandboxes")

		warm := r.Driver.Machines()[0]
		r.grow(warm, 40)
		equal(t, "the MiB of its machines", r.storage("small").Machines>>20, 40)
		r.grow(warm, 40)
		equal(t, "the MiB once that machine is discarded", r.storage("small").Machines>>20, 0)
	})
}
