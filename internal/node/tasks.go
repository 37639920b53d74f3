package node

import (
	"context"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// taskGroup owns a node's goroutines.
type taskGroup struct {
	// ctx ends with close.
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTaskGroup(ctx context.Context) *taskGroup {
	g := new(taskGroup)
	g.ctx, g.cancel = context.WithCancel(ctx)
	return g
}

// spawn runs task in the background, unless the group is closed.
func (g *taskGroup) spawn(task func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() == nil {
		g.running.Go(func() { task(g.ctx) })
	}
}

// close ends the tasks' context and waits for them.
func (g *taskGroup) close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// retry calls try, spaced by [sandbox.Backoff], until it succeeds or ctx ends.
// It tells try how many calls have failed.
func retry(ctx context.Context, try func(failures int) error) {
	var backoff sandbox.Backoff
	for try(backoff.Failures) != nil {
		backoff = backoff.Failed(time.Now())
		if !sleep(ctx, time.Until(backoff.RetryAt())) {
			return
		}
	}
}

// signal wakes the reader of a channel with room for one, without waiting for it.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
