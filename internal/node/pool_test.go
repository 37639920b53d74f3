package node_test

import (
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const neverReady = "sha256:never-ready"

func (r rig) addPoolThatIsNeverReady() {
	r.Images.Configure(neverReady, sandbox.ImageConfig{ReadyCommand: fakedriver.NeverReady})
	r.SetPool("", neverReady, nodetest.Resources, 1, 1)
	wait(time.Second)
}

func (r rig) wantWaiting(image, reason string) {
	r.t.Helper()
	if got := r.pool(image).Waiting; !strings.Contains(got, reason) {
		r.t.Fatalf("the pool waits because %q, want %q", got, reason)
	}
}

func TestAPoolThatIsNeverReadyStopsNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.addPoolThatIsNeverReady()
		r.SetPool("", nodetest.Image, nodetest.Resources, 2, 2)
		wait(time.Second)
		equal(t, "the other pool", r.pool(nodetest.Image), sandbox.PoolInfo{Image: nodetest.Image, Resources: nodetest.Resources, Ready: 2, Target: 2})
		r.wantWaiting(neverReady, "ready check")

		r.ClearPool(neverReady, nodetest.Resources)
		wait(0)
		r.wantMachines(2)
	})
}

func TestARefillGivesItsRoomToARequest(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.addPoolThatIsNeverReady()
		r.create()
		wait(10 * time.Second)
		r.wantWaiting(neverReady, "the host is full")
		r.wantMachines(1)
	}, func(c *node.Config) { c.Capacity.Sandboxes = 1 })
}

func TestAPoolSaysWhyItsRefillFailed(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.Driver.Fail(errOutage, fakedriver.Start)
		r.SetPool("", nodetest.Image, nodetest.Resources, 1, 1)
		wait(time.Second)
		r.wantWaiting(nodetest.Image, errOutage.Message)
	})
}

func TestAPoolFollowsDemand(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		check(t, r.Prepare(t.Context(), nodetest.Image, nodetest.Resources, nil))
		for range 3 {
			r.create()
		}
		wait(time.Second)
		equal(t, "warm machines after three misses", r.pool(nodetest.Image).Ready, 2)
		check(t, r.Ready(t.Context()))

		// A machine that died in the pool is passed over.
		for _, m := range r.Driver.Machines() {
			if m.SandboxID() == "" {
				m.Kill(sandbox.CauseRuntimeDied)
			}
		}
		r.write(r.create(), "works")

		wait(16 * time.Minute)
		equal(t, "pools left", len(r.Info().Pools), 0)
		r.wantMachines(4)
	}, func(c *node.Config) { c.PoolSize = 2 })
}

func TestAnImageThatIsUsedOnceGetsNoSnapshot(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.Images.Configure("serves", sandbox.ImageConfig{StartCommand: "sleep"})
		for _, c := range []struct {
			image     string
			snapshots int
		}{{"plain", 0}, {"plain", 1}, {"plain", 0}, {"serves", 1}} {
			before := r.Driver.Count(fakedriver.Snapshot)
			r.create(func(l *sandbox.Launch) { l.Sandbox.Image = c.image })
			wait(time.Second)
			equal(t, "the snapshots taken for "+c.image, r.Driver.Count(fakedriver.Snapshot)-before, c.snapshots)
			r.Restart()
		}
	})
}
