package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// drainPatience is how long a pause waits for calls that it would break.
const drainPatience = 2 * time.Second

// resident is a sandbox that has a machine on this node.
type resident struct {
	id      string
	machine *machine
	// ctx ends when the sandbox is about to lose the machine.
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex
	record sandbox.Sandbox
	// open lets calls reach the agent without the sandbox's lock.
	open bool
	// calls counts the connections held, and fragile those that can't be resumed.
	calls, fragile int
	lastActive     time.Time
	deadline       *time.Timer
	// cancelRolling ends the rolling snapshot in progress, if there is one.
	cancelRolling context.CancelFunc
	pulse         pulse
}

// settle makes m the machine of sb, whose record says so already.
func (n *Node) settle(sb sandbox.Sandbox, m *machine) {
	r := &resident{id: sb.ID, machine: m, lastActive: n.now(), pulse: pulse{snapshotAt: n.now()}}
	r.ctx, r.cancel = context.WithCancel(n.ctx)
	n.follow(r, sb)
	n.mu.Lock()
	n.residents[sb.ID] = r
	n.mu.Unlock()
	n.spawn(func(context.Context) { n.supervise(r) })
}

// follow brings r in line with its committed record.
func (n *Node) follow(r *resident, sb sandbox.Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record, r.open = sb, sb.State == sandbox.Running
	if r.deadline != nil {
		r.deadline.Stop()
	}
	if !sb.Deadline.IsZero() {
		r.deadline = time.AfterFunc(sb.Deadline.Sub(n.now()), func() {
			n.spawn(func(context.Context) { n.meetDeadline(r) })
		})
	}
}

// evict forgets r, and leaves its machine to the caller.
func (n *Node) evict(r *resident) {
	n.mu.Lock()
	if n.residents[r.id] == r {
		delete(n.residents, r.id)
	}
	n.mu.Unlock()
	r.cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open = false
	if r.deadline != nil {
		r.deadline.Stop()
	}
}

// remove forgets r and destroys its machine. r may be nil.
func (n *Node) remove(r *resident) {
	if r != nil {
		n.evict(r)
		n.destroy(r.machine)
	}
}

// resident returns nil if the sandbox has no machine here.
func (n *Node) resident(id string) *resident {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.residents[id]
}

func (n *Node) allResidents() []*resident {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.residents))
}

func (r *resident) current() sandbox.Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record
}

// shut keeps new calls out, gives fragile ones a moment, and breaks the rest,
// so that no client sees what the guest does from here on.
func (r *resident) shut() {
	for limit := time.Now().Add(r.machine.runtime.scale(drainPatience)); ; time.Sleep(5 * time.Millisecond) {
		r.mu.Lock()
		r.open = false
		fragile := r.fragile
		r.mu.Unlock()
		if fragile == 0 || time.Now().After(limit) {
			break
		}
	}
	r.machine.conns.Reset()
}

// interruptRolling makes a rolling snapshot give up the sandbox's lock. r may be nil.
func (r *resident) interruptRolling() {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancelRolling != nil {
		r.cancelRolling()
	}
}
