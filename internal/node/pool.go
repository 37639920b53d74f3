package node

import (
	"context"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// A refill waits until no create has been at work for refillQuiet, which
	// also lets a first command through, but for no longer than refillDelay.
	refillQuiet = 30 * time.Millisecond
	refillDelay = time.Second
	// refillBackoff is how long a pool rests after a refill has failed.
	refillBackoff = 5 * time.Second
	// poolDecay is how long a pool goes unused before it halves.
	poolDecay = 5 * time.Minute
)

// pool holds machines of one shape that are restored but not yet activated.
type pool struct {
	ready []*machine
	// target follows demand between least and most.
	target, least, most int
	// configured pools keep their bounds while they are empty.
	configured    bool
	hits, misses  int64
	used, retryAt time.Time
}

// poolSet is the node's warm pools.
type poolSet struct {
	defaultMost int
	// changed wakes the refiller.
	changed chan struct{}

	mu    sync.Mutex
	pools map[shape]*pool
	// creating counts the creates at work, and created is when the last one ended.
	creating int
	created  time.Time
	// refilled is closed when the refill in progress ends; nil if there is none.
	refilled chan struct{}
}

type refillMark struct{}

func isRefill(ctx context.Context) bool { return ctx.Value(refillMark{}) != nil }

func (s *poolSet) init(defaultMost int) {
	s.defaultMost, s.changed, s.pools = defaultMost, make(chan struct{}, 1), map[shape]*pool{}
}

// poolOf needs s.mu.
func (s *poolSet) poolOf(key shape) *pool {
	if s.pools[key] == nil {
		s.pools[key] = &pool{most: s.defaultMost}
	}
	return s.pools[key]
}

// SetPool keeps between least and most warm machines of an image at one size.
func (n *Node) SetPool(image string, resources sandbox.Resources, least, most int) {
	n.pools.configure(shape{image, resources}, pool{least: least, most: most, configured: true})
}

// ClearPool undoes SetPool, and empties the pool.
func (n *Node) ClearPool(image string, resources sandbox.Resources) {
	n.pools.configure(shape{image, resources}, pool{most: n.pools.defaultMost})
}

func (s *poolSet) configure(key shape, bounds pool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.poolOf(key)
	p.target, p.least, p.most, p.configured = bounds.least, bounds.least, bounds.most, bounds.configured
	signal(s.changed)
}

// signal wakes the reader of a channel with room for one, without waiting for it.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// foreground holds refills back until done is called.
func (s *poolSet) foreground() (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.creating++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.creating--
		s.created = time.Now()
	}
}

// take returns a warm machine, or nil. A shape that misses twice gets a pool.
func (s *poolSet) take(key shape) *machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer signal(s.changed)
	p := s.poolOf(key)
	p.used = time.Now()
	if len(p.ready) == 0 {
		if p.misses++; p.misses > 1 || p.configured {
			p.target = min(p.target+1, p.most)
		}
		return nil
	}
	p.hits++
	return p.pop()
}

func (p *pool) pop() *machine {
	m := p.ready[0]
	p.ready = p.ready[1:]
	return m
}

// evictOne takes a machine from any pool, waiting for one that is being made.
// It returns nil if there is none.
func (s *poolSet) evictOne(ctx context.Context) *machine {
	for waited := false; ; waited = true {
		s.mu.Lock()
		refilled := s.refilled
		for _, p := range s.pools {
			if len(p.ready) > 0 {
				defer s.mu.Unlock()
				p.retryAt = time.Now().Add(refillBackoff)
				return p.pop()
			}
		}
		s.mu.Unlock()
		if waited || refilled == nil {
			return nil
		}
		select {
		case <-refilled:
		case <-ctx.Done():
		case <-time.After(refillBackoff): // The refill may be waiting for the caller's template.
		}
	}
}

// drain empties every pool.
func (s *poolSet) drain() (machines []*machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		machines, p.ready = append(machines, p.ready...), nil
	}
	return machines
}

func (s *poolSet) anyReady() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		if len(p.ready) > 0 {
			return true
		}
	}
	return false
}

func (s *poolSet) describe() (pools []sandbox.PoolInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, p := range s.pools {
		pools = append(pools, sandbox.PoolInfo{
			Image: key.image, Resources: key.resources, Ready: len(p.ready), Target: p.target, Hits: p.hits, Misses: p.misses,
		})
	}
	return pools
}

// plan shrinks unused pools, and returns the machines to destroy and the emptiest pool that wants one.
func (s *poolSet) plan() (surplus []*machine, wanted shape, wants bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for key, p := range s.pools {
		if now.Sub(p.used) > poolDecay {
			p.target, p.used = max(p.target/2, p.least), now
			if p.target == 0 && len(p.ready) == 0 && !p.configured {
				delete(s.pools, key)
			}
		}
		for len(p.ready) > p.target || len(p.ready) > 0 && p.ready[0].dead() {
			surplus = append(surplus, p.pop())
		}
		if len(p.ready) < p.target && now.After(p.retryAt) && (!wants || len(p.ready) < len(s.pools[wanted].ready)) {
			wanted, wants = key, true
		}
	}
	return surplus, wanted, wants
}

// awaitQuiet gives way to creates, then marks a refill as in progress.
func (s *poolSet) awaitQuiet(ctx context.Context) {
	for limit := time.Now().Add(refillDelay); ; {
		s.mu.Lock()
		wait := refillQuiet
		if s.creating == 0 {
			wait -= time.Since(s.created)
		}
		if wait <= 0 || time.Now().After(limit) || ctx.Err() != nil {
			s.refilled = make(chan struct{})
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()
		time.Sleep(wait)
	}
}

// finishRefill adds m to its pool; nil rests the pool.
func (s *poolSet) finishRefill(key shape, m *machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.poolOf(key); m == nil {
		p.retryAt = time.Now().Add(refillBackoff)
	} else {
		p.ready = append(p.ready, m)
	}
	close(s.refilled)
	s.refilled = nil
}

// refillPools keeps the pools at their targets, one machine at a time.
func (n *Node) refillPools(ctx context.Context) {
	ctx = context.WithValue(ctx, refillMark{}, true)
	for ctx.Err() == nil {
		surplus, key, wants := n.pools.plan()
		for _, m := range surplus {
			n.destroy(m)
		}
		if !wants {
			select {
			case <-n.pools.changed:
			case <-time.After(refillBackoff):
			case <-ctx.Done():
			}
			continue
		}
		n.pools.awaitQuiet(ctx)
		m, err := n.restoreTemplate(ctx, key)
		if err == nil {
			_ = m.agent.Rehearse(ctx) // Without it the first command is only slower.
		}
		n.pools.finishRefill(key, m)
		if err != nil && ctx.Err() == nil && sandbox.CodeOf(err) != sandbox.CodeNoCapacity {
			n.log.Error("refill a warm pool", "image", key.image, "error", err)
		}
	}
}

// freshMachine returns a machine of sb's template, activated as sb.
func (n *Node) freshMachine(ctx context.Context, sb sandbox.Sandbox) (*machine, error) {
	key := shape{sb.Image, sb.Resources}
	for {
		m := n.pools.take(key)
		warm := m != nil
		if !warm {
			var err error
			if m, err = n.restoreTemplate(ctx, key); err != nil {
				return nil, err
			}
		}
		err := n.activate(ctx, m, sb)
		if err == nil {
			return m, nil
		}
		// A machine that died in the pool is no fault of the request's.
		retry := warm && (m.dead() || sandbox.CodeOf(err) == sandbox.CodeUnavailable)
		n.destroy(m)
		if !retry {
			return nil, err
		}
	}
}
