package budget

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// reserveTimeout is how long [Reserve] waits.
const reserveTimeout = 30 * time.Second

// share is how many times the free memory a team may hold, and still get more
// for some purpose. One sandbox may hold half as much. So memory never runs out:
// whoever holds little is always served.
type share float64

const (
	// optional memory only makes a request faster.
	optional share = 0.5
	// buffers are waited for.
	buffers share = 1
	// essential memory has been allocated already.
	essential share = 2
)

// Memory shares the memory of requests between teams. It is safe for concurrent use.
type Memory struct {
	total int64
	// turns has a queue for each owner, so that only its first request watches for room.
	turns keyed.Mutex

	// mu also guards every account.
	mu   sync.Mutex
	used int64
	held map[owner]int64
	// overdrawn has the one request of a team that may pass the team's share.
	// Without it, requests that each hold a part of what they need could wait for each other.
	overdrawn map[string]*account
	// freed is closed when memory is released.
	freed chan struct{}
}

// owner is a team, or one of its sandboxes.
type owner struct{ team, sandboxID string }

// NewMemory returns a budget of total bytes.
func NewMemory(total int64) *Memory {
	return &Memory{total: total, held: map[owner]int64{}, overdrawn: map[string]*account{}, freed: make(chan struct{})}
}

// Held returns what each team's requests hold, in bytes.
func (m *Memory) Held() map[string]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	teams := map[string]int64{}
	for o, bytes := range m.held {
		if o.sandboxID == "" {
			teams[o.team] = bytes
		}
	}
	return teams
}

// account is what one request holds.
type account struct {
	memory *Memory
	// base is charged when the request gets its owner, and admitted is then called.
	base     int64
	admitted func()

	owner owner
	// reserved is beyond base. overdraft is the part of it that is in no sum.
	reserved, overdraft int64
	closed              bool
}

type accountKey struct{}

// accountOf returns nil unless ctx is a request's that has an owner.
func accountOf(ctx context.Context) *account {
	a, _ := ctx.Value(accountKey{}).(*account)
	if a == nil {
		return nil
	}
	a.memory.mu.Lock()
	defer a.memory.mu.Unlock()
	if a.owner.team == "" {
		return nil
	}
	return a
}

// Open returns a context whose memory is a sandbox's, until release frees all of it.
func (m *Memory) Open(ctx context.Context, team, sandboxID string) (_ context.Context, release func()) {
	a := &account{memory: m, owner: owner{team, sandboxID}}
	return context.WithValue(ctx, accountKey{}, a), func() { a.close() }
}

// Admit makes the request in ctx a team's and, unless sandboxID is empty, one
// sandbox's. It fails with rate_limited if that has too many open. It may be repeated.
func Admit(ctx context.Context, team, sandboxID string) error {
	a, _ := ctx.Value(accountKey{}).(*account)
	if a == nil {
		return nil
	}
	m, o := a.memory, owner{team, sandboxID}
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.owner.team != "" || a.closed {
		return nil
	}
	if !m.fitsLocked(o, a.base, essential) {
		return overBudget()
	}
	a.owner = o
	m.addLocked(o, a.base)
	a.admitted()
	return nil
}

func overBudget() error {
	return sandbox.Errorf(sandbox.CodeRateLimited, "the team's open requests hold all of its share of the server's memory").
		WithHint("Finish or close some requests. The operator sets the whole with --request-memory.").WithRetryAfter(time.Second)
}

func (m *Memory) fitsLocked(o owner, bytes int64, s share) bool {
	limit := int64(float64(s) * float64(m.total-m.used-bytes))
	return m.held[owner{team: o.team}]+bytes <= limit && (o.sandboxID == "" || m.held[o]+bytes <= limit/2)
}

func (m *Memory) addLocked(o owner, bytes int64) {
	m.used += bytes
	for _, key := range slices.Compact([]owner{{team: o.team}, o}) {
		if m.held[key] += bytes; m.held[key] == 0 {
			delete(m.held, key)
		}
	}
	if bytes < 0 {
		m.notifyLocked()
	}
}

func (m *Memory) notifyLocked() {
	close(m.freed)
	m.freed = make(chan struct{})
}

// take returns nil if it has reserved bytes, and otherwise a channel that is closed when that is worth another try.
func (a *account) take(bytes int64, s share) <-chan struct{} {
	m := a.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	switch holder := m.overdrawn[a.owner.team]; {
	case a.closed:
		return nil
	case m.fitsLocked(a.owner, bytes, s):
		m.addLocked(a.owner, bytes)
	case s != optional && (holder == nil || holder == a):
		m.overdrawn[a.owner.team] = a
		a.overdraft += bytes
	default:
		return m.freed
	}
	a.reserved += bytes
	return nil
}

func (a *account) releaseLocked(bytes int64) {
	m := a.memory
	bytes = min(bytes, a.reserved)
	repaid := min(bytes, a.overdraft)
	a.reserved -= bytes
	a.overdraft -= repaid
	m.addLocked(a.owner, repaid-bytes)
	if repaid > 0 && a.overdraft == 0 {
		delete(m.overdrawn, a.owner.team)
		m.notifyLocked()
	}
}

// close frees all that the request holds, and reports whether it had an owner.
func (a *account) close() (owned bool) {
	a.memory.mu.Lock()
	defer a.memory.mu.Unlock()
	if owned = a.owner.team != ""; owned && !a.closed {
		a.releaseLocked(a.reserved)
		a.memory.addLocked(a.owner, -a.base)
	}
	a.closed = true
	return owned
}

// Await waits until the request in ctx may allocate bytes more. They are its until [Release], or its end.
func Await(ctx context.Context, bytes int64) error {
	a := accountOf(ctx)
	if a == nil || bytes <= 0 || a.take(bytes, buffers) == nil {
		return nil
	}
	leave, err := a.memory.turns.Lock(ctx, a.owner.team+" "+a.owner.sandboxID)
	if err != nil {
		return context.Cause(ctx)
	}
	defer leave()
	for freed := a.take(bytes, buffers); freed != nil; freed = a.take(bytes, buffers) {
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Reserve is [Await] for a request that may still be refused. It fails with rate_limited if the wait is long.
func Reserve(ctx context.Context, bytes int64) error {
	if a := accountOf(ctx); a == nil || bytes <= 0 || a.take(bytes, buffers) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, reserveTimeout, overBudget())
	defer cancel()
	return Await(ctx, bytes)
}

// TryReserve is [Await] for memory that the request can do without. It does not wait.
func TryReserve(ctx context.Context, bytes int64) bool {
	a := accountOf(ctx)
	return a == nil || a.take(bytes, optional) == nil
}

// Take accounts for bytes that the request in ctx has allocated already. It does
// not wait, and after an error the request must let go of them.
func Take(ctx context.Context, bytes int64) error {
	if a := accountOf(ctx); a != nil && bytes > 0 && a.take(bytes, essential) != nil {
		return overBudget()
	}
	return nil
}

// Cover is [Take] for bytes that the request may have reserved, in whole or in part.
func Cover(ctx context.Context, bytes int64) (release func(), err error) {
	a := accountOf(ctx)
	if a == nil {
		return func() {}, nil
	}
	a.memory.mu.Lock()
	bytes = max(bytes-a.reserved, 0)
	a.memory.mu.Unlock()
	return func() { Release(ctx, bytes) }, Take(ctx, bytes)
}

// Release gives back bytes that the request in ctx has reserved.
func Release(ctx context.Context, bytes int64) {
	if a := accountOf(ctx); a != nil && bytes > 0 {
		a.memory.mu.Lock()
		defer a.memory.mu.Unlock()
		a.releaseLocked(bytes)
	}
}
