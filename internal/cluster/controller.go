package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	controllerInterval = time.Second
	// jobTimeout bounds one try at a job. The next try carries on where it stopped.
	jobTimeout = time.Minute
	// requestTimeout bounds a request that does little: one to Kubernetes, or a notice to a node.
	requestTimeout = 5 * time.Second
)

// RunController does what no request asks for, until ctx ends. One replica should at a
// time, though no step relies on that. timeout is that of a node with no lease.
func (r *Router) RunController(ctx context.Context, leases Kubernetes, timeout time.Duration) {
	c := &controller{router: r, detector: newLossDetector(r, leases, timeout), states: map[jobKey]*jobState{}}
	defer c.running.Wait()
	for sleep(ctx, controllerInterval) {
		c.startDue(ctx, c.jobs())
	}
}

// controller runs each job by itself, with a back-off of its own, so that one node's trouble delays no other.
type controller struct {
	router   *Router
	detector *lossDetector
	// poolSettings is what the nodes were last told of. Only syncPools uses it.
	poolSettings []string
	running      sync.WaitGroup

	mu     sync.Mutex
	states map[jobKey]*jobState // guarded by mu
}

// jobKey names a job. node is empty for one that concerns the whole cluster.
type jobKey struct{ name, node string }

// job makes one try. A failure after progress does not lengthen the back-off.
type job func(context.Context) (progress bool, err error)

type jobState struct {
	running bool
	backoff sandbox.Backoff
}

// jobs returns all that there is to do now.
func (c *controller) jobs() map[jobKey]job {
	r := c.router
	jobs := map[jobKey]job{
		{name: "look for lost nodes"}:      func(ctx context.Context) (bool, error) { return false, c.detector.check(ctx) },
		{name: "tell nodes of warm pools"}: func(ctx context.Context) (bool, error) { return false, c.syncPools(ctx) },
	}
	for _, node := range c.detector.lostNodes() {
		jobs[jobKey{"recover from a lost node", node}] = func(ctx context.Context) (bool, error) { return r.recoverFrom(ctx, node) }
	}
	for _, from := range r.targets(func(e *nodeEntry) bool { return e.Leaving && e.Serving }) {
		jobs[jobKey{"hand over from a leaving node", from.Node}] = func(ctx context.Context) (bool, error) { return r.handOver(ctx, from) }
	}
	for _, to := range r.targets(func(e *nodeEntry) bool { return e.notifyFailures > 0 }) {
		jobs[jobKey{"tell a node of its new sandboxes", to.Node}] = func(ctx context.Context) (bool, error) { return false, r.notify(ctx, to) }
	}
	return jobs
}

// startDue starts the jobs that are neither running nor backing off, and forgets those that are over.
func (c *controller) startDue(ctx context.Context, jobs map[jobKey]job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.states, func(key jobKey, state *jobState) bool { return jobs[key] == nil && !state.running })
	for key, try := range jobs {
		state := c.states[key]
		if state == nil {
			state = new(jobState)
			c.states[key] = state
		}
		if state.running || time.Now().Before(state.backoff.RetryAt()) {
			continue
		}
		state.running = true
		c.running.Go(func() { c.run(ctx, key, state, try) })
	}
}

func (c *controller) run(ctx context.Context, key jobKey, state *jobState, try job) {
	tryCtx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	progress, err := try(tryCtx)
	if err != nil && ctx.Err() == nil {
		c.router.log.Warn(key.name, "node", key.node, "error", fmt.Sprintf("%.1000s", err))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	state.running = false
	if err == nil || progress {
		state.backoff = sandbox.Backoff{}
	}
	if err != nil {
		state.backoff = state.backoff.Failed(time.Now())
	}
}

// syncPools tells every node when the settings of warm pools have changed.
func (c *controller) syncPools(ctx context.Context) error {
	settings, err := c.router.catalog.PoolSettings(ctx)
	if err != nil {
		return err
	}
	if slices.Equal(settings, c.poolSettings) {
		return nil
	}
	// A node that misses this looks by itself when it starts, and every few minutes.
	c.poolSettings = settings
	return forEach(c.router.targets((*nodeEntry).isServing), func(to peer.Target) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_, err := syncPools.Do(ctx, to, none{})
		return err
	})
}

// maxParallelCalls bounds the calls of one piece of work that touches many nodes or sandboxes.
const maxParallelCalls = 16

// forEach calls do for every item, several at a time, and returns all failures.
func forEach[T any](items []T, do func(T) error) error {
	failures := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(maxParallelCalls)
	for i, item := range items {
		group.Go(func() error {
			failures[i] = do(item)
			return nil
		})
	}
	_ = group.Wait()
	return errors.Join(failures...)
}
