package node

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// admissionPoll is how often the first in the queue looks for room.
	admissionPoll = 20 * time.Millisecond
	// queueTimeout is how long a request may wait behind machines that are
	// starting. It is less than the request timeout of E2B's clients.
	queueTimeout = 45 * time.Second
)

// admission decides when a machine may start.
type admission struct {
	*base
	ledger *ledger
	queue  fairQueue
	// starting has a token for each machine that is starting for a request.
	starting chan struct{}
	// evictWarm destroys a warm machine, and reports whether there was one.
	evictWarm func(context.Context) bool
}

// reserve waits its turn, then reserves room for a machine and the right to
// start it. The caller calls started once the machine is up or has failed.
func (a *admission) reserve(ctx context.Context, r sandbox.Resources) (started func(), err error) {
	ctx, end := telemetry.Phase(ctx, "admit")
	defer end(&err)
	if isRefill(ctx) {
		if a.queue.length() > 0 {
			return nil, hostFull("requests are waiting for it")
		}
		return func() {}, a.ledger.reserve(r)
	}

	giveUp := time.Now().Add(a.config.Capacity.Wait)
	queued, cancel := context.WithTimeoutCause(ctx, max(a.primary.scale(queueTimeout), a.config.Capacity.Wait),
		hostFull("it is starting as many sandboxes as it can"))
	defer cancel()
	if err := a.queue.enter(queued, budget.TeamOf(ctx)); err != nil {
		if queued.Err() != nil {
			return nil, context.Cause(queued)
		}
		return nil, err
	}
	defer a.queue.leave()

	select {
	case a.starting <- struct{}{}:
	case <-queued.Done():
		return nil, context.Cause(queued)
	}
	started = func() { <-a.starting }
	if err := a.awaitRoom(ctx, r, giveUp); err != nil {
		started()
		return nil, err
	}
	return started, nil
}

// awaitRoom reserves room for a machine, giving up warm machines if it must.
func (a *admission) awaitRoom(ctx context.Context, r sandbox.Resources, giveUp time.Time) error {
	for {
		err := a.ledger.reserve(r)
		if sandbox.CodeOf(err) != sandbox.CodeNoCapacity || a.ledger.draining.Load() || ctx.Err() != nil {
			return err
		}
		if a.evictWarm(ctx) {
			continue
		}
		if !time.Now().Before(giveUp) {
			return a.ledger.reserve(r) // A refill that has just failed may have held the room.
		}
		sleep(ctx, admissionPoll)
	}
}
