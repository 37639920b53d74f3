package node

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// admissionPoll is how often the first in the queue looks for room.
	admissionPoll = 20 * time.Millisecond
	// queuePatience is how long a request may wait behind machines that are
	// starting. It is less than the request timeout of E2B's clients.
	queuePatience = 45 * time.Second
)

type teamKey struct{}

// forTeam marks the machines started in ctx as a team's, for its turn in the queue.
func forTeam(ctx context.Context, team string) context.Context {
	return context.WithValue(ctx, teamKey{}, team)
}

// admit waits its turn, then reserves room for a machine and the right to
// start it. The caller calls started once the machine is up or has failed.
func (n *Node) admit(ctx context.Context, r sandbox.Resources) (started func(), err error) {
	ctx, end := telemetry.Phase(ctx, "admit")
	defer end(&err)
	if isRefill(ctx) {
		if n.queue.length() > 0 {
			return nil, hostFull("requests are waiting for it")
		}
		return func() {}, n.ledger.reserve(r)
	}
	giveUp := time.Now().Add(n.config.Capacity.Wait)
	queued, cancel := context.WithTimeoutCause(ctx, max(n.primary.scale(queuePatience), n.config.Capacity.Wait),
		hostFull("it is starting as many sandboxes as it can"))
	defer cancel()
	team, _ := ctx.Value(teamKey{}).(string)
	if err := n.queue.enter(queued, team); err != nil {
		if queued.Err() != nil {
			err = context.Cause(queued)
		}
		return nil, err
	}
	defer n.queue.leave()

	select {
	case n.starting <- struct{}{}:
	case <-queued.Done():
		return nil, context.Cause(queued)
	}
	started = func() { <-n.starting }
	for {
		err := n.reserveOverPools(ctx, r)
		if err == nil {
			return started, nil
		}
		if sandbox.CodeOf(err) != sandbox.CodeNoCapacity || n.ledger.draining.Load() || time.Now().After(giveUp) || !sleep(ctx, admissionPoll) {
			started()
			return nil, err
		}
	}
}

// reserveOverPools reserves room for a machine, giving up warm machines if it must.
func (n *Node) reserveOverPools(ctx context.Context, r sandbox.Resources) error {
	for {
		err := n.ledger.reserve(r)
		if sandbox.CodeOf(err) != sandbox.CodeNoCapacity {
			return err
		}
		warm := n.pools.evictOne(ctx)
		if warm == nil {
			return n.ledger.reserve(r)
		}
		n.destroy(warm)
	}
}
