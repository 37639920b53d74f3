package node

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// A refill waits until no create has been at work for refillQuiet, which
	// also lets a first command through, but for no longer than refillDelay.
	refillQuiet = 30 * time.Millisecond
	refillDelay = time.Second
	// poolCheck is how often a pool looks for dead machines, and for room on a full host.
	poolCheck = 5 * time.Second
	// poolDecay is how long a pool goes unused before it halves.
	poolDecay = 5 * time.Minute
)

// pool holds machines of one shape that are restored but not yet activated.
// Each has a goroutine of its own, so one that can't be filled delays no other.
type pool struct {
	shape shape
	wake  chan struct{}

	// poolSet.mu guards the rest.
	ready []*machine
	// team pays for the pool: the one that set it or else, last missed it. A built-in template's own has none.
	team string
	// target follows demand between least and most.
	target, least, most int
	// configured pools keep their bounds while they are empty.
	configured   bool
	hits, misses int64
	used         time.Time

	// refill is the one in progress, or nil. No other begins before notBefore.
	refill    *refill
	notBefore time.Time
	backoff   sandbox.Backoff
	// waiting says why the pool is below its target.
	waiting string
}

// refill is the making of one warm machine.
type refill struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// poolSet is the node's warm pools.
type poolSet struct {
	*base
	machines  *machineRunner
	templates *templateCache
	// restoring has a token while a refill restores its machine, so that they take turns.
	restoring chan struct{}

	mu    sync.Mutex
	pools map[shape]*pool
	// creating counts the creates at work, and created is when the last one ended.
	creating int
	created  time.Time
}

func newPoolSet(b *base, machines *machineRunner, templates *templateCache) *poolSet {
	return &poolSet{base: b, machines: machines, templates: templates, restoring: make(chan struct{}, 1), pools: map[shape]*pool{}}
}

// SetPool keeps between least and most warm machines of an image at one size, as far as team's quota allows.
func (n *Node) SetPool(team, image string, resources sandbox.Resources, least, most int) {
	n.pools.configure(team, shape{image, resources}, least, most, true)
}

// ClearPool undoes SetPool, and empties the pool.
func (n *Node) ClearPool(image string, resources sandbox.Resources) {
	n.pools.configure("", shape{image, resources}, 0, n.config.PoolSize, false)
}

func (s *poolSet) poolLocked(key shape) *pool {
	if p := s.pools[key]; p != nil {
		return p
	}
	p := &pool{shape: key, wake: make(chan struct{}, 1), most: s.config.PoolSize, used: time.Now()}
	s.pools[key] = p
	s.tasks.spawn(func(ctx context.Context) { s.maintain(ctx, p) })
	return p
}

func (s *poolSet) configure(team string, key shape, least, most int, configured bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.poolLocked(key)
	p.team, p.target, p.least, p.most, p.configured = team, least, least, most, configured
	s.machines.guard.hold(p.holdingID(), budget.Holding{})
	p.notBefore, p.backoff = time.Time{}, sandbox.Backoff{}
	if p.refill != nil && len(p.ready) >= p.target {
		p.refill.cancel()
	}
	signal(p.wake)
}

func (s *poolSet) isConfigured(key shape) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pools[key] != nil && s.pools[key].configured
}

// deferRefills holds refills back until done is called.
func (s *poolSet) deferRefills() (done func()) {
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
func (s *poolSet) take(team string, key shape) *machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.poolLocked(key)
	defer signal(p.wake)
	p.used = time.Now()
	if len(p.ready) > 0 {
		p.hits++
		return p.pop()
	}
	p.misses++
	if !p.configured {
		p.team = team
	}
	if p.misses > 1 || p.configured {
		p.target = min(p.target+1, p.most)
	}
	return nil
}

// holdingID names what the snapshot that p is filled from takes on the disk.
func (p *pool) holdingID() string { return fmt.Sprint("pool ", p.shape) }

// discard destroys m if it is still in p.
func (s *poolSet) discard(p *pool, m *machine, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.Index(p.ready, m); at >= 0 {
		p.ready = slices.Delete(p.ready, at, at+1)
		p.notBefore, p.waiting = time.Now().Add(poolCheck), userMessage(why)
		s.tasks.spawn(func(context.Context) { s.machines.destroy(m) })
	}
}

func (p *pool) pop() *machine {
	m := p.ready[0]
	p.ready = p.ready[1:]
	return m
}

// evictOne destroys a warm machine, or else ends a refill. It reports whether there was either.
func (s *poolSet) evictOne(ctx context.Context) bool {
	m, running := s.pickToEvict()
	switch {
	case m != nil:
		s.machines.destroy(m)
		return true
	case running != nil:
		running.cancel()
		select {
		case <-running.done:
			return true
		case <-ctx.Done():
		}
	}
	return false
}

// pickToEvict returns one or neither, of the largest pool if that has a machine, and delays that pool's next refill.
func (s *poolSet) pickToEvict() (*machine, *refill) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var largest *pool
	for _, p := range s.pools {
		if largest == nil || len(p.ready) > len(largest.ready) {
			largest = p
		}
	}
	if largest != nil && len(largest.ready) > 0 {
		largest.notBefore = time.Now().Add(poolCheck)
		return largest.pop(), nil
	}
	for _, p := range s.pools {
		if p.refill != nil {
			p.notBefore = time.Now().Add(poolCheck)
			return nil, p.refill
		}
	}
	return nil, nil
}

// empty destroys every warm machine. The node must be draining or closed, or they come back.
func (s *poolSet) empty(ctx context.Context) {
	for ctx.Err() == nil && s.evictOne(ctx) {
	}
}

// refillNow ends every pool's wait.
func (s *poolSet) refillNow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		p.notBefore = time.Time{}
		signal(p.wake)
	}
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
		info := sandbox.PoolInfo{
			Image: key.image, Resources: key.resources, Ready: len(p.ready), Target: p.target, Hits: p.hits, Misses: p.misses,
		}
		if info.Ready < info.Target {
			info.Waiting = p.waiting
		}
		pools = append(pools, info)
	}
	return pools
}
