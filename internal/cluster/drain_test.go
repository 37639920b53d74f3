package cluster

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// callOnSandbox is a request that needs its sandbox to have a machine.
type callOnSandbox func(ctx context.Context, r *Router, id string, checkpoint sandbox.Snapshot) error

var callsThatNeedAMachine = map[string]callOnSandbox{
	"a command": func(ctx context.Context, r *Router, id string, _ sandbox.Snapshot) error {
		_, err := r.Agent(id).Run(ctx, agent.CommandSpec{Shell: "echo"}, io.Discard, io.Discard)
		return err
	},
	"a call that wakes nothing": func(ctx context.Context, r *Router, id string, _ sandbox.Snapshot) error {
		return r.Agent(id).Ping(ctx)
	},
	"a resume": func(ctx context.Context, r *Router, id string, _ sandbox.Snapshot) error {
		_, _, err := r.Resume(ctx, id, sandbox.Resume{})
		return err
	},
	"a rollback": func(ctx context.Context, r *Router, id string, checkpoint sandbox.Snapshot) error {
		_, err := r.Rollback(ctx, id, checkpoint)
		return err
	},
	"a fork": func(ctx context.Context, r *Router, id string, _ sandbox.Snapshot) error {
		copies, err := r.Fork(ctx, id, []sandbox.Launch{nodetest.Launch()})
		if err != nil {
			return err
		}
		return copies[0].Err
	},
}

func (c *testCluster) setDraining(n *testNode, draining bool) error {
	_, err := c.router.SetDraining(c.t.Context(), n.id, draining)
	return err
}

func TestACallDuringADrainWaits(t *testing.T) {
	for name, call := range callsThatNeedAMachine {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *testCluster) {
				a, b := c.addNode("a"), c.addNode("b")
				id := a.create()
				checkpoint := must(c.router.Checkpoint(t.Context(), id, "before"))
				check(t, c.setDraining(b, true))
				advance(0)
				// This replica learns of no further change.
				lagging := c.addReplica()
				c.kube.setPaused(lagging.watch, true)

				// The call arrives while the sandbox is being suspended.
				c.Store.Hang(nodetest.Put)
				c.kube.setRetiring("a", true)
				advance(6 * time.Second)
				result := inBackground(func() error { return call(t.Context(), lagging.router, id, checkpoint) })
				expectWaiting(t, result)

				// It is suspended, and no node can take it.
				c.Store.Heal()
				advance(10 * time.Second)
				expectWaiting(t, result)

				check(t, c.setDraining(b, false))
				c.kube.setPaused(lagging.watch, false)
				check(t, <-result)
				if sb := c.Record(id); sb.State != sandbox.Running || sb.Node != "b" {
					t.Errorf("the sandbox is %s on %s", sb.Phase(), sb.Node)
				}
			})
		})
	}
}

// The handover wins the race to move a sandbox whose node has just refused a call.
func TestACallFollowsAHandover(t *testing.T) {
	for name, unmarked := range map[string]bool{"this release": false, "a node that does not mark a drain's refusal": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *testCluster) {
				c.stopController()
				a, b := c.addNode("a"), c.addNode("b")
				id := a.create()
				from := must(c.router.target("a"))
				lagging := c.addReplica()
				c.kube.setPaused(lagging.watch, true)
				must(drainNode.Do(t.Context(), from, true))

				var called []string
				wake := func(ctx context.Context, sb sandbox.Sandbox) (*Demand, error) {
					if len(called) == 1 {
						must(c.router.handOver(ctx, from))
					}
					return lagging.router.wakeIf(sandbox.Sandbox.WakesOnRequest)(ctx, sb)
				}
				err := lagging.router.onOwner(t.Context(), id, wake, func(to peer.Target) error {
					called = append(called, to.Node)
					_, err := resumeSandbox.Do(t.Context(), to, withID[sandbox.Resume]{ID: id})
					if shown, ok := errors.AsType[*sandbox.Error](err); ok && unmarked {
						return shown
					}
					return err
				})
				if err != nil || strings.Join(called, " ") != "a b" {
					t.Fatalf("the call went to %v, and gave %v", called, err)
				}
				c.expectRunning(id, b, 1)
			})
		})
	}
}

func TestADrainThatNeverEndsIsNamed(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		id := a.create()
		if err := c.setDraining(a, true); sandbox.CodeOf(err) != sandbox.CodeNoCapacity {
			t.Errorf("a drain with nowhere to go gave %v", err)
		}
		began := time.Now()
		err := c.router.Agent(id).Ping(t.Context())
		if sandbox.CodeOf(err) != sandbox.CodeNoCapacity || !strings.Contains(err.Error(), "being drained") || time.Since(began) < nodeWaitTimeout {
			t.Errorf("after %v the call gave %v", time.Since(began), err)
		}

		began = time.Now()
		if _, err := c.router.Create(t.Context(), nodetest.Launch()); sandbox.CodeOf(err) != sandbox.CodeNoCapacity || time.Since(began) > 0 {
			t.Errorf("after %v a create gave %v", time.Since(began), err)
		}
		if c.router.Ready(t.Context()) == nil {
			t.Error("the cluster is ready")
		}

		check(t, c.setDraining(a, false))
		advance(time.Second)
		c.expectRunning(id, a, 1)
		check(t, c.router.Ready(t.Context()))
	})
}

func TestACreatePassesOverEveryDrainingNode(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		// The load makes this node the last choice.
		c.addNode("open", func(config *node.Config) { config.Capacity.Sandboxes = 2 }).create()
		var draining []*testNode
		for _, id := range []string{"a", "b", "c", "d"} {
			draining = append(draining, c.addNode(id))
		}
		advance(6 * time.Second)
		c.kube.setPaused(c.watch, true)
		for _, n := range draining {
			must(n.member.setLeaving(t.Context(), true))
		}
		began := time.Now()
		sb, err := c.router.Create(t.Context(), nodetest.Launch())
		if err != nil || sb.Node != "open" || time.Since(began) > 0 {
			t.Errorf("after %v it is on %q: %v", time.Since(began), sb.Node, err)
		}
	})
}

func onVM(config *node.Config) { config.Runtime = fakedriver.VM }

func TestACallNeverCostsADrainedSandboxItsProcesses(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		c.addNode("other-runtime", onVM)
		id := a.create()
		must(a.member.setLeaving(t.Context(), true))
		result := inBackground(func() error { return c.router.Agent(id).Ping(t.Context()) })
		advance(10 * time.Second)
		expectWaiting(t, result)

		b := c.addNode("b")
		check(t, <-result)
		c.expectRunning(id, b, 1)
	})
}

func TestACordonMovesSandboxes(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		running, paused := a.create(), a.create()
		_, _, err := c.router.Pause(t.Context(), paused, sandbox.Pause{})
		check(t, err)

		c.kube.setRetiring("a", true)
		advance(7 * time.Second)
		b := c.addNode("b")
		advance(5 * time.Second)
		c.expectRunning(running, b, 1)
		if sb := c.Record(paused); sb.Node != "b" || sb.Phase() != sandbox.PhaseSuspended || len(a.Driver.Machines()) > 0 {
			t.Errorf("the paused sandbox is %s on %s, and %d machines are left", sb.Phase(), sb.Node, len(a.Driver.Machines()))
		}
	})
}

func TestAnUncordonUndoesADrainThatFailed(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		id := a.create()
		c.Store.Fail(errDown, nodetest.Put)
		c.kube.setRetiring("a", true)
		advance(time.Minute)
		if !a.Info().Draining {
			t.Fatal("the node is not draining")
		}
		c.kube.setRetiring("a", false)
		advance(6 * time.Second)
		check(t, c.router.Ready(t.Context()))
		c.expectRunning(id, a, 1)
	})
}

func TestAFullNodePassesAWakingSandboxOn(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a, b := c.addNode("a"), c.addNode("b")
		id := a.create()
		pause := func() {
			_, _, err := c.router.Pause(t.Context(), id, sandbox.Pause{})
			check(t, err)
		}
		// The nodes have not reported that they are full.
		c.kube.setPaused(c.watch, true)
		pause()
		a.Host.UsedDiskMiB.Store(nodetest.HostMiB)
		_, _, err := c.router.Resume(t.Context(), id, sandbox.Resume{})
		check(t, err)
		c.expectRunning(id, b, 1)

		pause()
		b.Host.UsedDiskMiB.Store(nodetest.HostMiB)
		began := time.Now()
		_, _, err = c.router.Resume(t.Context(), id, sandbox.Resume{})
		if sandbox.CodeOf(err) != sandbox.CodeNoCapacity || time.Since(began) > time.Second {
			t.Errorf("after %v a full cluster gave %v", time.Since(began), err)
		}
	})
}

func TestRequireVMHoldsAtEveryPlacement(t *testing.T) {
	requireVM := func(sb *sandbox.Sandbox) { sb.RequireVM = true }
	for name, leave := range map[string]func(*testCluster, *testNode){
		"a drain": func(c *testCluster, n *testNode) { c.kube.setRetiring(n.id, true) },
		"a loss":  func(_ *testCluster, n *testNode) { n.partition() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *testCluster) {
				vm, plain := c.addNode("vm", onVM), c.addNode("plain")
				running, paused := vm.create(requireVM), vm.create(requireVM)
				// Files alone could boot on any runtime.
				_, _, err := c.router.Pause(t.Context(), paused, sandbox.Pause{FilesOnly: true})
				check(t, err)
				files := must(c.Catalog.Snapshot(t.Context(), sandbox.DefaultTeam, c.Record(paused).SnapshotID))

				leave(c, vm)
				advance(untilLost)
				if got := c.Record(running).Node; got != "vm" {
					t.Errorf("the running sandbox went to %s", got)
				}
				_, _, resumeErr := c.router.Resume(t.Context(), paused, sandbox.Resume{})
				_, rollbackErr := c.router.Rollback(t.Context(), paused, files)
				if resumeErr == nil || rollbackErr == nil || plain.Driver.Count(fakedriver.Start) > 0 {
					t.Fatalf("%d machines started with no VM; the resume gave %v, and the rollback %v", plain.Driver.Count(fakedriver.Start), resumeErr, rollbackErr)
				}

				c.addNode("second-vm", onVM)
				advance(sandbox.LongestBackoff)
				_, _, err = c.router.Resume(t.Context(), paused, sandbox.Resume{})
				check(t, err)
				for _, id := range []string{running, paused} {
					if sb := c.Record(id); sb.Node != "second-vm" || sb.State != sandbox.Running {
						t.Errorf("a sandbox is %s on %s", sb.Phase(), sb.Node)
					}
				}
			})
		})
	}
}
