package cluster

import (
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// mostTries is how often the back-off lets work fail in d.
func mostTries(d time.Duration) int {
	var backoff sandbox.Backoff
	start := time.Now()
	for now := start; now.Sub(start) <= d; now = backoff.RetryAt() {
		backoff = backoff.Failed(now)
	}
	return backoff.Failures
}

func TestBackgroundWorkUnderFaults(t *testing.T) {
	// Each action ends with the sandbox running on b.
	actions := map[string]struct {
		begin      func(c *testCluster, a *testNode)
		generation int64
	}{
		"a lost node": {func(_ *testCluster, a *testNode) { a.partition() }, 2},
		"a cordon":    {func(c *testCluster, _ *testNode) { c.kube.setRetiring("a", true) }, 1},
	}
	faults := map[string]func(c *testCluster, a, b *testNode) (repair func()){
		"the catalog is down": func(c *testCluster, _, _ *testNode) func() { return c.BreakCatalog() },
		"the store is down": func(c *testCluster, _, _ *testNode) func() {
			c.Store.Fail(sandbox.Errorf(sandbox.CodeUnavailable, "the store is down"), nodetest.Put, nodetest.Get)
			return c.Store.Heal
		},
		"the nodes hang": func(_ *testCluster, a, b *testNode) func() {
			a.listener.traffic.shut()
			b.listener.traffic.shut()
			return func() {
				a.listener.traffic.open()
				b.listener.traffic.open()
			}
		},
	}
	const outage = 3 * time.Minute
	for actionName, action := range actions {
		for faultName, inject := range faults {
			t.Run(actionName+"/"+faultName, func(t *testing.T) {
				simulate(t, func(t *testing.T, c *testCluster) {
					a, b := c.addNode("a"), c.addNode("b")
					id := a.create()
					must(c.router.Checkpoint(t.Context(), id, "safe"))
					repair := inject(c, a, b)
					action.begin(c, a)

					// The action gets under way, and opens its connections.
					advance(outage / 3)
					early := fewestGoroutines(outage / 3)
					if late := fewestGoroutines(outage / 3); late > early {
						t.Errorf("the goroutines went from %d to %d", early, late)
					}
					tries := c.Store.Count(nodetest.Get) + c.Store.Count(nodetest.Put) - 1
					if tries > 2*mostTries(outage) {
						t.Errorf("the store was tried %d times", tries)
					}
					for _, job := range []string{"look for lost", "recover from", "hand over", "tell a node", "tell nodes", "follow the"} {
						failures := c.log.count(`msg="` + job)
						if failures > mostTries(outage) {
							t.Errorf("%q failed %d times", job, failures)
						}
						tries += failures
					}
					if tries < 2 {
						t.Errorf("the fault met %d tries", tries)
					}

					// No request is needed to finish the work.
					repair()
					advance(2*sandbox.LongestBackoff + untilLost)
					c.expectRunning(id, b, action.generation)
				})
			})
		}
	}
}

// fewestGoroutines lets d pass. The least of many counts leaves out the tries in progress.
func fewestGoroutines(d time.Duration) int {
	fewest := math.MaxInt
	for range 40 {
		advance(d / 40)
		fewest = min(fewest, countGoroutines())
	}
	return fewest
}

// countGoroutines leaves out those of the fake guests, which come and go with the node's pool of connections.
func countGoroutines() (count int) {
	stacks := make([]byte, 256<<10)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for line := range strings.Lines(string(stacks)) {
		if strings.HasPrefix(line, "created by ") && !strings.Contains(line, "fakedriver") {
			count++
		}
	}
	return count
}

func TestOneNodesTroubleDelaysNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		stuck, lost, b := c.addNode("stuck"), c.addNode("lost"), c.addNode("b")
		stuck.create()
		id := lost.create()
		must(c.router.Checkpoint(t.Context(), id, "safe"))
		stuck.listener.traffic.shut()
		c.kube.setRetiring("stuck", true)
		advance(3 * time.Minute)
		if c.log.count(`msg="hand over`) == 0 {
			t.Fatal("no handover has failed")
		}
		lost.partition()
		advance(untilLost)
		c.expectRunning(id, b, 2)
	})
}

func TestAHandoverGoesPastOneBatch(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		a := c.addNode("a")
		c.addNode("b")
		for range moveBatch + 1 {
			sb := nodetest.Launch().Sandbox
			sb.Node, sb.State, sb.CreatedAt, sb.StateSince = "a", sandbox.Suspended, time.Now(), time.Now()
			check(t, c.Catalog.InsertSandbox(t.Context(), sb, catalog.Change{}))
		}
		c.stopController()
		check(t, c.setDraining(a, true))
		if left := must(c.Catalog.Sandboxes(t.Context(), sandbox.Query{Node: "a"})).Items; len(left) > 0 {
			t.Errorf("%d sandboxes are left", len(left))
		}
	})
}
