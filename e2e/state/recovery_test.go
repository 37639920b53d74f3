//go:build e2e

package state

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

// machineOf returns the id of a sandbox's machine, which names its cgroup and its link.
func machineOf(t *testing.T, s *harness.Server, id string) string {
	t.Helper()
	sb, err := openCatalog(t, s).Sandbox(t.Context(), id)
	check(t, err)
	return sb.Placement.MachineID
}

// processesOf returns the host's processes that are in a machine's cgroup.
func processesOf(machine string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range paths {
		if groups, _ := os.ReadFile(path); strings.Contains(string(groups), "/"+machine) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func killMachine(t *testing.T, machine string) {
	t.Helper()
	pids := processesOf(machine)
	if len(pids) == 0 {
		t.Fatalf("machine %s has no process", machine)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// wantRecovered checks a sandbox that wrote "saved", took snap, then wrote and synced "later".
func (b box) wantRecovered(cause string, generation int64, snap *v1.Snapshot) {
	b.t.Helper()
	eventually(b.t, "the sandbox is rewound", func() bool { return b.get().Generation == generation })
	keepsDisk := b.Runtime != "gvisor"
	if keepsDisk {
		b.wantNote("later")
		b.wantMemory("")
	} else {
		b.wantNote("saved")
		b.wantMemory("alive")
	}
	rewind := b.get().Rewind
	if rewind.Cause != cause || rewind.ProcessesLost != keepsDisk || !b.happened("rewound", cause) ||
		(!keepsDisk && (rewind.SnapshotID != snap.ID || !rewind.To.Equal(snap.CreatedAt))) {
		b.t.Fatalf("the rewind is %+v, after the snapshot %+v", rewind, snap)
	}
}

func (b box) prepareForDeath() *v1.Snapshot {
	b.t.Helper()
	b.remember("alive")
	b.write("saved")
	snap := b.checkpoint("")
	b.write("later")
	b.sh("sync")
	return snap
}

func TestRecoveryAfterTheRuntimeDies(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		b := create(t, s, noRolling)
		snap := b.prepareForDeath()
		killMachine(t, machineOf(t, s, b.ID))
		b.wantRecovered("runtime_died", 2, snap)
	})
}

func TestWithoutRecoveryADeathIsAFailure(t *testing.T) {
	s := harness.Shared(t)
	b := create(t, s, v1.CreateSandboxRequest{Lifecycle: v1.LifecycleSettings{AutoRecover: new(false)}})
	snap := b.prepareForDeath()
	killMachine(t, machineOf(t, s, b.ID))
	b.awaitState(v1.StateEnded)
	if ending := b.get().Ending; ending.Cause != "runtime_died" || !ending.PlatformFault {
		t.Fatalf("the ending is %+v", ending)
	}
	_, err := b.c.Shell(t.Context(), b.ID, "true")
	wantCode(t, err, v1.CodeSandboxGone)

	b.rollback(snap.ID)
	b.wantNote("saved")
}

// restartHost does to a server's sandboxes what a reboot would: their processes
// and links go, and the boot id changes, in this test's mount namespace alone.
func restartHost(t *testing.T, s *harness.Server, sandboxes ...box) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	s.Kill()
	for _, b := range sandboxes {
		machine := machineOf(t, s, b.ID)
		killMachine(t, machine)
		check(t, syscall.Unmount(filepath.Join(s.DataDir, "links", machine), syscall.MNT_DETACH))
	}
	another := filepath.Join(t.TempDir(), "boot_id")
	check(t, os.WriteFile(another, []byte("00000000-0000-4000-8000-000000000000\n"), 0o444))
	check(t, syscall.Mount(another, bootID, "", syscall.MS_BIND, ""))
	defer func() { check(t, syscall.Unmount(bootID, syscall.MNT_DETACH)) }()
	s.Restart()
}

func TestRecoveryAfterAHostRestart(t *testing.T) {
	s := harness.Start(t)
	running, never, suspended := create(t, s, noRolling), create(t, s, noRolling), create(t, s, noRolling)
	snap := running.prepareForDeath()
	never.write("lost")
	suspended.prepareForDeath()
	suspended.pause(v1.PauseRequest{})

	restartHost(t, s, running, never)
	running.wantRecovered("host_restarted", 2, snap)
	never.sh("test ! -e /tmp/note")
	if sb := never.get(); sb.Rewind == nil || sb.Rewind.SnapshotID != "" || sb.Rewind.To.After(sb.CreatedAt) {
		t.Errorf("with no snapshot, the rewind is %+v", sb.Rewind)
	}
	suspended.wantNote("later")
	suspended.wantMemory("alive")
	if sb := suspended.get(); sb.Rewind != nil {
		t.Errorf("a suspended sandbox was rewound: %+v", sb.Rewind)
	}
}
