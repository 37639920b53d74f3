package node

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The host keeps this much for itself, whatever was promised to sandboxes.
const (
	spareMemoryMiB = 512
	spareDiskMiB   = 256
)

// Capacity is how much a node takes on.
type Capacity struct {
	// Sandboxes is the most machines at once.
	Sandboxes int
	// MemoryMiB is the memory for sandboxes. Zero is all of the host's.
	MemoryMiB int
	// Overcommit is how many times MemoryMiB may be promised. A sandbox takes
	// only the memory that it touches.
	Overcommit float64
	// Wait is how long a request waits for room before it is refused.
	Wait time.Duration
}

// ledger counts the machines on the host, and the memory reserved for them.
type ledger struct {
	capacity Capacity
	disk     *budget.Disk
	host     Host
	// No machine starts while the node is draining, or short of memory.
	draining, shortOfMemory atomic.Bool

	mu        sync.Mutex
	machines  int
	memoryMiB int
}

func newLedger(capacity Capacity, host Host, disk *budget.Disk) (*ledger, error) {
	if capacity.MemoryMiB == 0 {
		total, _, err := host.Memory()
		if err != nil {
			return nil, err
		}
		capacity.MemoryMiB = total
	}
	return &ledger{capacity: capacity, host: host, disk: disk}, nil
}

func (l *ledger) reserve(r sandbox.Resources) error {
	if err := l.checkHost(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkLimitsLocked(r); err != nil {
		return err
	}
	l.machines++
	l.memoryMiB += r.MemoryMiB
	return nil
}

// count records a machine that exists already.
func (l *ledger) count(r sandbox.Resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.machines++
	l.memoryMiB += r.MemoryMiB
}

func (l *ledger) release(r sandbox.Resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.machines--
	l.memoryMiB -= r.MemoryMiB
}

func (l *ledger) reserved() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.memoryMiB
}

func (l *ledger) memoryLimit() int { return int(float64(l.capacity.MemoryMiB) * l.capacity.Overcommit) }

// check is reserve without the reservation.
func (l *ledger) check(r sandbox.Resources) error {
	if err := l.checkHost(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkLimitsLocked(r)
}

func (l *ledger) checkLimitsLocked(r sandbox.Resources) error {
	if l.machines >= l.capacity.Sandboxes {
		return hostFull("it runs its limit of %d sandboxes", l.capacity.Sandboxes)
	}
	if limit := l.memoryLimit(); l.memoryMiB+r.MemoryMiB > limit {
		return hostFull("%d of its %d MiB of memory are promised, and %d more were asked for", l.memoryMiB, limit, r.MemoryMiB)
	}
	return nil
}

func (l *ledger) checkNotDraining() error {
	if l.draining.Load() {
		return sandbox.Errorf(sandbox.CodeNoCapacity, "the host is being drained").
			WithHint("Try again later. An admin ends a drain with `brig drain --undo`.").WithRetryAfter(10 * time.Second)
	}
	return nil
}

func (l *ledger) checkHost() error {
	if err := l.checkNotDraining(); err != nil {
		return err
	}
	if l.shortOfMemory.Load() {
		return hostFull("its sandboxes use nearly all of its memory")
	}
	_, available, err := l.host.Memory()
	if err != nil {
		return err
	}
	if available < spareMemoryMiB {
		return hostFull("only %d MiB of its memory are free", available)
	}
	space, _, err := l.disk.Space()
	if err != nil {
		return err
	}
	if space.Free>>20 < spareDiskMiB {
		return hostFull("only %d MiB of its disk are free", space.Free>>20)
	}
	return nil
}

func hostFull(format string, args ...any) error {
	return sandbox.Errorf(sandbox.CodeNoCapacity, "the host is full: "+format, args...).
		WithHint("Delete or suspend a sandbox, or try again later.").WithRetryAfter(2 * time.Second)
}

// diskAsCapacity makes a start that the host's disk has no room for worth another try, or another node.
func diskAsCapacity(err error) error {
	if sandbox.CodeOf(err) == sandbox.CodeDiskFull {
		return hostFull("its disk has no room for the sandbox")
	}
	return err
}
