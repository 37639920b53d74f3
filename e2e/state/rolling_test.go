//go:build e2e

package state

import (
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestRollingSnapshotsFollowChange(t *testing.T) {
	s := harness.Start(t, "--snapshot-interval=200ms", "--snapshot-stall-budget=0.5")
	busy, untouched, optedOut := create(t, s, v1.CreateSandboxRequest{}), create(t, s, v1.CreateSandboxRequest{}), create(t, s, noRolling)
	optedOut.write("changed")
	// A command changes the sandbox with no call that the server could count.
	busy.remember("alive")
	busy.write("saved")
	_, err := busy.c.StartCommand(t.Context(), busy.ID, v1.CommandRequest{Command: "while :; do date > /tmp/now; sleep 0.1; done"})
	check(t, err)
	before := len(busy.snapshots("rolling"))
	eventually(t, "there are three more rolling snapshots", func() bool { return len(busy.snapshots("rolling")) >= before+3 })
	if a, b := len(untouched.snapshots()), len(optedOut.snapshots()); a+b > 0 {
		t.Errorf("an untouched sandbox has %d snapshots, and one that opted out %d", a, b)
	}

	killMachine(t, machineOf(t, s, busy.ID))
	eventually(t, "the sandbox is rewound", func() bool { return busy.get().Generation == 2 })
	busy.wantNote("saved")
	busy.wantMemory("alive")
}

func TestStallBudgetSpacesSnapshots(t *testing.T) {
	const budget = 0.02
	s := harness.Start(t, "--snapshot-interval=100ms", "--snapshot-stall-budget=0.02")
	b := create(t, s, v1.CreateSandboxRequest{})
	_, err := b.c.StartCommand(t.Context(), b.ID, v1.CommandRequest{Args: []string{"sleep", "1000"}})
	check(t, err)
	eventually(t, "there are two rolling snapshots", func() bool { return len(b.snapshots("rolling")) >= 2 })
	snaps := b.snapshots("rolling")
	if gap, stall := snaps[0].CreatedAt.Sub(snaps[1].CreatedAt), snaps[1].Stall.Duration(); stall == 0 || gap.Seconds()*budget < 0.95*stall.Seconds() {
		t.Errorf("a stall of %v was followed by a snapshot after %v", stall, gap)
	}
}
