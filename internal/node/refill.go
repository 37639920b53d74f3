package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// waitingForTemplate is a pool's reason while its template is booted for the first time at its size.
const waitingForTemplate = "the template is starting at this size, and has not passed its ready check yet"

type refillKey struct{}

// isRefill reports whether the machines started in ctx are for a pool, so that nobody waits for them.
func isRefill(ctx context.Context) bool { return ctx.Value(refillKey{}) != nil }

// maintain keeps p at its target, one machine at a time, until p has gone unused.
func (s *poolSet) maintain(ctx context.Context, p *pool) {
	ctx = context.WithValue(ctx, refillKey{}, true)
	for ctx.Err() == nil {
		surplus, removed := s.shrink(p)
		for _, m := range surplus {
			s.machines.destroy(m)
		}
		if removed {
			return
		}
		wait := s.refillIfDue(ctx, p)
		select {
		case <-p.wake:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// shrink halves an unused pool, or removes it from the set. It returns the machines to destroy.
func (s *poolSet) shrink(p *pool) (surplus []*machine, removed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(p.used) > poolDecay {
		p.target, p.used = max(p.target/2, p.least), time.Now()
		removed = p.target == 0 && !p.configured
	}
	if removed {
		delete(s.pools, p.shape)
	}
	for len(p.ready) > p.target || len(p.ready) > 0 && p.ready[0].dead() {
		surplus = append(surplus, p.pop())
	}
	return surplus, removed
}

// refillIfDue adds a machine to p if it wants one now, and returns when to look again.
func (s *poolSet) refillIfDue(ctx context.Context, p *pool) (wait time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if wait := s.beginRefill(p, cancel); wait > 0 {
		return wait
	}
	m, err := s.makeWarm(ctx, p)

	s.mu.Lock()
	defer s.mu.Unlock()
	close(p.refill.done)
	p.refill = nil
	switch {
	case err == nil:
		p.ready = append(p.ready, m)
		s.machines.guard.watch(m, p.team, "", func(_ sandbox.Cause, refusal error) { s.discard(p, m, refusal) })
		p.backoff, p.waiting = sandbox.Backoff{}, ""
	case ctx.Err() != nil:
		p.waiting = "its room was needed"
	case slices.Contains([]sandbox.Code{sandbox.CodeNoCapacity, sandbox.CodeQuotaExceeded, sandbox.CodeDiskFull}, sandbox.CodeOf(err)):
		p.notBefore, p.waiting = time.Now().Add(poolCheck), userMessage(err)
	default:
		s.log.Error("refill a warm pool", "image", p.shape.image, "error", err)
		p.backoff = p.backoff.Failed(time.Now())
		p.notBefore, p.waiting = p.backoff.RetryAt(), "the last refill failed: "+userMessage(err)
	}
	return 0
}

// beginRefill records a refill as in progress, or returns how long to wait.
func (s *poolSet) beginRefill(p *pool, cancel context.CancelFunc) (wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(p.ready) >= p.target {
		return poolCheck
	}
	if wait := time.Until(p.notBefore); wait > 0 {
		return min(wait, poolCheck)
	}
	p.refill = &refill{cancel: cancel, done: make(chan struct{})}
	if p.backoff.Failures == 0 {
		p.waiting = waitingForTemplate
	}
	return 0
}

func (s *poolSet) makeWarm(ctx context.Context, p *pool) (*machine, error) {
	s.mu.Lock()
	team := p.team
	s.mu.Unlock()
	if err := s.checkQuota(ctx, team, p.shape.resources); err != nil {
		return nil, err
	}
	ctx = s.disk.For(ctx, team, budget.Work)
	// This may wait for a ready check, so it must not hold the turn to restore.
	spec, err := s.templates.spec(ctx, p.shape)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	if p.waiting == waitingForTemplate {
		p.waiting = ""
	}
	if p.configured && p.team != "" {
		s.machines.guard.hold(p.holdingID(), budget.Holding{Team: p.team, Bytes: dirBytes(spec.From)})
	}
	s.mu.Unlock()

	select {
	case s.restoring <- struct{}{}:
		defer func() { <-s.restoring }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.yieldToCreates(ctx)
	m, err := s.machines.start(ctx, s.primary, spec)
	if err != nil {
		return nil, err
	}
	_ = m.agent.Rehearse(ctx) // Without it the first command is only slower.
	return m, nil
}

// checkQuota fails if a team may not have one more warm machine here. Its warm machines
// may be as many and as large as its running sandboxes, beside those, and their disks count as its storage.
func (s *poolSet) checkQuota(ctx context.Context, team string, size sandbox.Resources) error {
	if team == "" {
		return nil
	}
	owner, err := s.catalog.Team(ctx, team)
	if err != nil {
		return err
	}
	var warm sandbox.Holdings
	s.mu.Lock()
	for _, p := range s.pools {
		if count := int64(len(p.ready)); p.team == team {
			warm.Sandboxes += count
			warm.CPUs += count * int64(p.shape.resources.CPUs)
			warm.MemoryMiB += count * int64(p.shape.resources.MemoryMiB)
		}
	}
	s.mu.Unlock()
	return cmp.Or(owner.Quota.Check(warm, size), s.disk.CheckQuota(ctx, team, 0))
}

// yieldToCreates waits for a moment in which no create is at work.
func (s *poolSet) yieldToCreates(ctx context.Context) {
	for limit := time.Now().Add(refillDelay); time.Now().Before(limit); {
		wait := refillQuiet
		s.mu.Lock()
		if s.creating == 0 {
			wait -= time.Since(s.created)
		}
		s.mu.Unlock()
		if wait <= 0 || !sleep(ctx, wait) {
			return
		}
	}
}
