package cluster

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// servesAgent asks a node itself for a sandbox's agent, as a replica that is behind would.
func (n *testNode) servesAgent(id string) bool {
	c := n.cluster
	to := peer.Target{Client: c.router.peers, Node: n.id, Address: n.id + ":7071", Alive: c.t.Context()}
	_, conn, err := reachAgent.Open(c.t.Context(), to, withID[agent.Use]{ID: id})
	if err == nil {
		conn.Close()
	} else if err != sandbox.ErrNotHere { //nolint:errorlint // A failure to reach the node would wrap it.
		c.t.Fatal(err)
	}
	return err == nil
}

func TestASandboxNeverHasTwoCopiesAtWork(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a, b := c.addNode("a"), c.addNode("b")
		id := a.create()
		must(c.router.Checkpoint(t.Context(), id, "safe"))
		old := a.Machine(id)
		if !a.servesAgent(id) {
			t.Fatal("the node does not serve its sandbox")
		}
		held := must(agentRoute{c.router, id}.Acquire(t.Context(), agent.Use{Resumable: true}))
		defer held.Release(false)

		// Its peers can still reach it.
		a.uplink.Hang(kubeAPI, database)
		for began := time.Now(); c.Record(id).Node == "a"; advance(250 * time.Millisecond) {
			if time.Since(began) > untilLost {
				t.Fatal("the sandbox was not taken")
			}
			if lost := must(c.Catalog.Nodes(t.Context()))[0].Lost; lost && (a.member.Permit() == nil || !old.Frozen()) {
				t.Fatalf("the node is lost; its permit gives %v, and frozen is %v", a.member.Permit(), old.Frozen())
			}
		}
		if a.member.Permit() == nil || !old.Frozen() || a.servesAgent(id) {
			t.Error("the old copy is at work")
		}
		if _, err := held.Read(make([]byte, 1)); err == nil {
			t.Error("a call that was open goes on")
		}
		advance(time.Second)
		c.expectRunning(id, b, 2)
		if _, _, err := a.Pause(t.Context(), id, sandbox.Pause{}); !errors.Is(err, sandbox.ErrNotHere) {
			t.Errorf("a write by the old node gave %v", err)
		}

		// It gets no permit before the old copy is gone.
		a.mend()
		for began := time.Now(); a.member.Permit() != nil; advance(250 * time.Millisecond) {
			if time.Since(began) > nodeTimeout {
				t.Fatal("the node did not come back")
			}
		}
		if len(a.Driver.Machines()) > 0 || a.servesAgent(id) {
			t.Error("the old copy is still there")
		}
		advance(6 * time.Second)
		if nodes := c.router.Nodes(); len(nodes) != 2 || nodes[0].Away {
			t.Errorf("the nodes are %+v", nodes)
		}
		c.expectRunning(id, b, 2)
	})
}

func TestALostNodesSandboxesFollowTheRulesOfADeath(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a, b := c.addNode("a"), c.addNode("b")
		ctx := t.Context()
		recovers, frozen, suspended := a.create(), a.create(), a.create()
		ends := a.create(func(sb *sandbox.Sandbox) { sb.Lifecycle.AutoRecover = false })
		safe := must(c.router.Checkpoint(ctx, recovers, "safe"))
		for id, pause := range map[string]sandbox.Pause{frozen: {Freeze: true}, suspended: {}} {
			_, _, err := c.router.Pause(ctx, id, pause)
			check(t, err)
		}

		a.partition()
		// A call that never arrived waits for the sandbox's next node.
		_, _, err := c.router.Resume(ctx, suspended, sandbox.Resume{})
		check(t, err)
		c.expectRunning(suspended, b, 1)
		advance(time.Second)

		c.expectRunning(recovers, b, 2)
		if rewind := c.Record(recovers).Rewind; rewind.Cause != sandbox.CauseNodeLost || rewind.SnapshotID != safe.ID || rewind.ProcessesLost {
			t.Errorf("the rewind is %+v", rewind)
		}
		if sb := c.Record(frozen); sb.Phase() != sandbox.PhaseSuspended || sb.Node != "b" || !sb.Rewind.ProcessesLost {
			t.Errorf("the frozen sandbox is %s on %s, after %+v", sb.Phase(), sb.Node, sb.Rewind)
		}
		if sb := c.Record(ends); sb.State != sandbox.Ended || sb.Ending.Cause != sandbox.CauseNodeLost {
			t.Errorf("the sandbox with no recovery is %s: %+v", sb.Phase(), sb.Ending)
		}
		check(t, c.router.Delete(ctx, ends, sandbox.CauseRequested))
		if nodes := c.router.Nodes(); len(nodes) != 1 {
			t.Errorf("the nodes are %+v", nodes)
		}
	})
}

func TestAnOutageLosesNoNode(t *testing.T) {
	for name, test := range map[string]struct {
		down   []service
		halted bool
	}{
		"Kubernetes":   {[]service{kubeAPI}, false},
		"the database": {[]service{database}, false},
		"both":         {[]service{kubeAPI, database}, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *testCluster) {
				a := c.addNode("a")
				c.addNode("b")
				id := a.create()
				machine := a.Machine(id)
				a.uplink.Hang(test.down...)
				c.uplink.Hang(test.down...)
				repair := func() {}
				if slices.Contains(test.down, database) {
					repair = c.BreakCatalog()
				}
				for range 30 {
					advance(4 * time.Second)
					if !test.halted && a.member.Permit() != nil {
						t.Fatal("the node lost its permit")
					}
				}
				if machine.Frozen() != test.halted {
					t.Errorf("frozen is %v", machine.Frozen())
				}

				// The replica is back first, and the node is given its whole timeout.
				repair()
				c.uplink.Heal()
				advance(nodeTimeout - 5*time.Second)
				a.uplink.Heal()
				advance(2 * sandbox.LongestBackoff)
				c.expectRunning(id, a, 1)
			})
		})
	}
}

func TestANodeThatOnlyTheCatalogHearsIsNotLost(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		c.addNode("b")
		id := a.create()
		a.uplink.Fail(errDown, kubeAPI)
		advance(3 * nodeTimeout)
		c.expectRunning(id, a, 1)

		// Its lease has been revoked, so it must join again to write it.
		term := must(c.Catalog.Nodes(t.Context()))[0].Term
		a.uplink.Heal()
		advance(6 * time.Second)
		if got := must(c.Catalog.Nodes(t.Context()))[0].Term; got != term+1 || c.router.Nodes()[0].Away {
			t.Errorf("the term went from %d to %d, and the node is %+v", term, got, c.router.Nodes()[0])
		}
	})
}

func TestAReplicaThatMissesRenewalsLosesNoNode(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		c.addNode("b")
		id := a.create()
		c.kube.setPaused(c.watch, true)
		advance(3 * nodeTimeout)
		c.expectRunning(id, a, 1)
	})
}

func TestALateRenewalGivesNoPermit(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		link := &uplink{Catalog: c.Catalog, server: c.kube}
		var uptime, stall time.Duration
		holder := &leaseHolder{node: "a", timeout: nodeTimeout, catalog: link, kube: link, uptime: func() time.Duration { return uptime }}
		holder.report = func() Report {
			uptime += stall
			return Report{}
		}
		must(holder.join(t.Context()))
		holder.grantPermit(uptime)

		// The host stands still during a renewal, which was asked for in time and succeeds.
		uptime, stall = nodeTimeout/2, nodeTimeout/4
		check(t, holder.renew(t.Context()))
		if holder.permit() == nil {
			t.Error("the permit came back without a look for sandboxes that were taken")
		}
	})
}

func TestANodeWhoseLeaseIsDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a, b := c.addNode("a"), c.addNode("b")
		id := a.create()
		must(c.router.Checkpoint(t.Context(), id, "safe"))
		must(c.kube.change(c.kube.lease("a"), true))
		advance(untilLost)
		c.expectRunning(id, a, 1)

		a.partition()
		must(c.kube.change(c.kube.lease("a"), true))
		advance(nodeTimeout - time.Second)
		if got := c.Record(id).Node; got != "a" {
			t.Fatalf("the sandbox went to %s before the timeout", got)
		}
		advance(15 * time.Second)
		c.expectRunning(id, b, 2)
	})
}

func TestALostNodesLeaseIsDeletedAfterAFailure(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		c.uplink.Fail(errDown, kubeDelete)
		c.addNode("a").partition()
		advance(untilLost)
		if c.uplink.Count(kubeDelete) == 0 || len(c.router.Nodes()) != 1 {
			t.Fatal("no deletion has failed")
		}
		c.uplink.Heal()
		advance(untilLost)
		if nodes := c.router.Nodes(); len(nodes) > 0 {
			t.Errorf("the nodes are %+v", nodes)
		}
	})
}

func TestARestartKeepsSandboxes(t *testing.T) {
	for name, test := range map[string]struct {
		stop func(*testNode)
		away time.Duration
	}{
		"a clean stop":         {func(n *testNode) { n.stop(false) }, restartTimeout - time.Minute},
		"a stop that suspends": {func(n *testNode) { n.stop(true) }, 2 * nodeTimeout},
		"a crash":              {(*testNode).kill, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *testCluster) {
				a := c.addNode("a")
				c.addNode("b")
				id := a.create()
				// This leaves an idle connection of each kind.
				c.expectRunning(id, a, 1)
				must(c.router.Update(t.Context(), id, sandbox.Update{}))

				test.stop(a)
				advance(test.away)
				result := inBackground(func() error {
					_, err := c.router.Update(t.Context(), id, sandbox.Update{})
					return err
				})
				advance(10 * time.Second)
				expectWaiting(t, result)
				a.start()
				check(t, <-result)
				advance(time.Second)
				c.expectRunning(id, a, 1)
			})
		})
	}
}

func TestANodeThatDoesNotRestartInTimeIsLost(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a, b := c.addNode("a"), c.addNode("b")
		id := a.create()
		must(c.router.Checkpoint(t.Context(), id, "safe"))
		a.stop(false)
		if _, err := c.router.Update(t.Context(), id, sandbox.Update{}); !errors.Is(err, sandbox.ErrNotHere) {
			t.Errorf("a call that outwaited the node gave %v", err)
		}
		advance(restartTimeout)
		c.expectRunning(id, b, 2)

		a.start()
		if len(a.Driver.Machines()) > 0 {
			t.Error("the old copy outlived its node's start")
		}
	})
}

func TestARetiringNodeThatStopsLosesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a, b := c.addNode("a"), c.addNode("b")
		id := a.create()
		c.kube.setRetiring("a", true)
		a.stop(false)
		advance(untilLost)
		c.expectRunning(id, b, 1)
	})
}

func TestACreateWaitsForTheOnlyNodeToRestart(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		a.stop(false)
		result := inBackground(func() error {
			_, err := c.router.Create(t.Context(), nodetest.Launch())
			return err
		})
		expectWaiting(t, result)
		a.start()
		check(t, <-result)
	})
}
