package node_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// displace has the node suspend every idle sandbox to free memory.
func (r rig) displace() {
	r.Host.UsedMemoryMiB.Store(nodetest.HostMiB)
	wait(7 * time.Second)
	r.Host.UsedMemoryMiB.Store(0)
	wait(time.Second)
}

func TestADisplacedSandboxAppearsToRun(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		lasting := func(l *sandbox.Launch) { l.Timeout = time.Minute }
		called, extended, resumed, paused := r.create(lasting), r.create(lasting), r.create(lasting), r.create(lasting)
		suspends, idle := r.create(timingOut(sandbox.TimeoutSuspendFiles), waking), r.create(idling)
		r.write(called, "kept")
		deadline := r.Record(called).Deadline
		r.displace()
		r.wantMachines(0)
		r.wantPhase(called, sandbox.PhaseDisplaced)

		r.wantNote(called, "kept")
		equal(t, "the deadline after a call", r.Record(called).Deadline, deadline)
		r.setTimeout(extended, time.Hour)
		sb, changed, err := r.Resume(t.Context(), resumed, sandbox.Resume{Timeout: time.Second})
		if err != nil || changed || !sb.Deadline.Equal(deadline) {
			t.Fatalf("a resume changed it: %v, with the deadline %v (%v)", changed, sb.Deadline, err)
		}
		_, changed, err = r.Pause(t.Context(), paused, sandbox.Pause{ClearDeadline: true})
		if err != nil || !changed {
			t.Fatalf("a pause changed it: %v (%v)", changed, err)
		}
		_, err = r.readNote(r.Agent(paused))
		wantCode(t, err, sandbox.CodeSandboxPaused)

		wait(time.Minute)
		r.wantEnding(called, sandbox.CauseTimeout)
		r.wantPhase(extended, sandbox.PhaseDisplaced)
		r.wantHistory(idle, "suspended memory_pressure", "suspended idle")
		r.wantHistory(suspends, "suspended memory_pressure", "suspended timeout")
		equal(t, "processes lost", r.resume(suspends, sandbox.Resume{}).Rewind.ProcessesLost, true)
	})
}

func TestMemoryPressureTakesNoMoreThanItNeeds(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		busy, oldest, newer := r.create(), r.create(), r.create()
		r.startSleeper(busy)
		wait(time.Second)
		r.write(newer, "used")
		wait(10 * time.Second)
		for _, m := range r.Driver.Machines() {
			m.SetUsage(driver.Usage{MemoryBytes: 200 << 20})
		}
		wait(time.Minute)
		r.wantPhase(busy, sandbox.PhaseRunning)
		r.wantPhase(oldest, sandbox.PhaseDisplaced)
		r.wantPhase(newer, sandbox.PhaseRunning)
	}, func(c *node.Config) { c.Capacity.MemoryMiB = 600 })
}

func TestDrain(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		running, frozen := r.create(), r.create()
		sleeper := r.startSleeper(running)
		r.pause(frozen, sandbox.Pause{Freeze: true})
		r.SetPool("", nodetest.Image, nodetest.Resources, 1, 1)
		for _, reopen := range []func(){func() { check(t, r.Undrain(t.Context())) }, r.Restart} {
			wait(time.Second)
			check(t, r.Drain(t.Context()))
			r.wantMachines(0)
			wait(time.Minute)
			r.wantMachines(0)
			r.wantPhase(running, sandbox.PhaseDrained)
			_, err := r.Create(t.Context(), nodetest.Launch())
			wantCode(t, err, sandbox.CodeNoCapacity)
			wantCode(t, r.Ready(t.Context()), sandbox.CodeNoCapacity)

			reopen()
			wait(0)
			r.wantPhase(running, sandbox.PhaseRunning)
			r.wantProcess(running, sleeper, true)
			r.wantPhase(frozen, sandbox.PhaseSuspended)
		}
	})
}

func TestADrainThatFailsSaysWhyAndMayBeRepeated(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.Store.Fail(errOutage, nodetest.Put)
		if err := r.Drain(t.Context()); !errors.Is(err, errOutage) {
			t.Fatalf("the drain returned %v", err)
		}
		wait(time.Minute)
		equal(t, "tries", r.Store.Count(nodetest.Put), 1)
		r.write(id, "still running")
		r.Store.Heal()
		check(t, r.Drain(t.Context()))
	})
}

func TestNoSandboxArrivesAfterADrain(t *testing.T) {
	slowAttachment := func(c *node.Config) {
		slow := func(context.Context, sandbox.Sandbox, *agent.Client, bool) (func(), error) {
			time.Sleep(time.Minute)
			return func() {}, nil
		}
		c.Attachments = []node.Attachment{slow}
	}
	simulate(t, func(t *testing.T, r rig) {
		created := inBackground(func() error {
			_, err := r.Create(t.Context(), nodetest.Launch())
			return err
		})
		check(t, r.Drain(t.Context()))
		wantCode(t, <-created, sandbox.CodeNoCapacity)
		r.wantMachines(0)
	}, slowAttachment)
}

func TestTeamsTakeTurnsOnAFullHost(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		check(t, r.Prepare(t.Context(), nodetest.Image, nodetest.Resources, nil))
		check(t, r.Catalog.EnsureTeam(t.Context(), sandbox.Team{ID: "modest"}))
		holder, admitted := r.create(), make(chan sandbox.Sandbox)
		request := func(ctx context.Context, team string) <-chan error {
			return inBackground(func() error {
				launch := nodetest.Launch()
				launch.Sandbox.Team = team
				sb, err := r.Create(ctx, launch)
				if err == nil {
					admitted <- sb
				}
				return err
			})
		}
		for _, team := range []string{"default", "default", "default", "modest"} {
			request(t.Context(), team)
		}
		ctx, cancel := context.WithCancel(t.Context())
		abandoned := request(ctx, "modest")
		equal(t, "queued", r.Info().Queued, 5)
		cancel()
		if err := <-abandoned; !errors.Is(err, context.Canceled) {
			t.Fatalf("a request that left got %v", err)
		}

		var order []string
		for range 4 {
			check(t, r.Delete(t.Context(), holder, sandbox.CauseRequested))
			sb := <-admitted
			holder, order = sb.ID, append(order, sb.Team)
		}
		if want := []string{"default", "default", "modest", "default"}; !slices.Equal(order, want) {
			t.Errorf("admitted %v, want %v", order, want)
		}
		wantCode(t, <-request(t.Context(), "default"), sandbox.CodeNoCapacity)
	}, func(c *node.Config) { c.Capacity.Sandboxes, c.Capacity.Wait = 1, time.Second })
}
