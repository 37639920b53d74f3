// Package node runs sandboxes on one host: their life cycle, the warm pools,
// the host's capacity, and recovery after a crash.
//
// The catalog is the truth. Every operation on a sandbox holds that sandbox's
// lock, makes its change to the machine, and commits it before it returns. A
// machine that no record names is swept at the next start.
package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Images gives a node the content of templates.
type Images interface {
	Image(ctx context.Context, digest string) (sandbox.Image, error)
	Root(ctx context.Context, imageDigest string) (sandbox.Root, error)
	FindRoot(ctx context.Context, rootDigest string) (sandbox.Root, error)
	ShareRoot(ctx context.Context, rootDigest string) error
	Listing(ctx context.Context, imageDigest string) (layer.Listing, error)
}

// Store is a [snapshot.Store].
type Store interface {
	Hold(key string) (release func())
	Put(ctx context.Context, key, dir string) (snapshot.Stats, error)
	Get(ctx context.Context, key, dir string) error
	Collect(ctx context.Context, live func(context.Context) (map[string]bool, error)) error
	CollectCache(ctx context.Context, live func(context.Context) (map[string]bool, error)) error
	OffHost() bool
}

// Links is a [network.Manager].
type Links interface {
	Create(id string) (*network.Link, error)
	Open(id string) (*network.Link, error)
	Remove(id string) error
	Sweep(keep map[string]bool) error
}

// Host measures what is left of the host's memory and disk.
type Host interface {
	Memory() (totalMiB, availableMiB int, err error)
	FreeDiskMiB(dir string) (int, error)
}

// GatewayPort is one machine's way out. It lets nothing out until the first Apply.
type GatewayPort interface {
	Apply(sandbox.Sandbox) error
	// Busy reports whether the guest has connections open.
	Busy() bool
	Close() error
}

// Attachment is started whenever a sandbox gets a machine or is adopted, and
// stopped before it loses the machine. client reaches that machine alone, wakes
// nothing and is not activity. An adopted machine may be frozen, so with
// adopted set an Attachment must not wait for the agent.
type Attachment func(ctx context.Context, sb sandbox.Sandbox, client *agent.Client, adopted bool) (stop func(), err error)

// Config is what a Node is made with.
type Config struct {
	ID      string
	Catalog *catalog.Catalog
	Images  Images
	Store   Store
	Links   Links
	// Dial connects to the agent at the end of a link. It defaults to TCP.
	Dial func(context.Context, *network.Link) (net.Conn, error)
	// Host defaults to the one that this process runs on.
	Host Host
	// Shared has the runtime builds of a cluster. Permit fails while the node is
	// cut off from that cluster. Both are nil on a single host.
	Shared *filestore.Store
	Permit func() error
	// Gateway connects a link to the outside. With none, nothing leaves.
	Gateway     func(*network.Link) (GatewayPort, error)
	Attachments []Attachment
	// Runtime is the name of the driver that new sandboxes get.
	Runtime string
	// OpenDriver is called once for each runtime that is needed.
	OpenDriver func(runtime string) (driver.Driver, error)

	Capacity Capacity
	// DefaultResources is the size that readiness is judged by.
	DefaultResources sandbox.Resources
	// PoolSize is the most warm machines kept for a template that has no setting of its own.
	PoolSize  int
	Snapshots SnapshotPolicy
	// StatusTimeout is how long an agent may take over its status. A guest that
	// misses four in a row is ended.
	StatusTimeout time.Duration

	Log *slog.Logger
	// Now defaults to [time.Now].
	Now func() time.Time
}

// Node is safe for concurrent use.
type Node struct {
	config  Config
	catalog *catalog.Catalog
	log     *slog.Logger
	now     func() time.Time

	runtimes runtimeSet
	primary  *runtimeDriver
	ledger   ledger
	queue    turnstile
	pools    poolSet
	cache    snapshotCache
	// sandboxLocks is keyed by sandbox id, and preparing by template snapshot.
	sandboxLocks, preparing keyed.Mutex
	// collectSoon asks for a collection of the snapshot store.
	collectSoon chan struct{}
	// These bound how many machines start, recover and take rolling snapshots at once.
	starting, recoveries, rolling chan struct{}

	// ctx ends with Close, which then waits for tasks.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	residents map[string]*resident
}

// Start adopts what an earlier server left running, sweeps what it left
// half-made, and returns a node at work.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := &Node{
		config: config, catalog: config.Catalog, log: config.Log, now: config.Now,
		residents: map[string]*resident{}, collectSoon: make(chan struct{}, 1),
		starting:   make(chan struct{}, 4*runtime.NumCPU()),
		recoveries: make(chan struct{}, runtime.NumCPU()), rolling: make(chan struct{}, max(runtime.NumCPU()/4, 1)),
	}
	if n.now == nil {
		n.now = time.Now
	}
	if config.Permit == nil {
		n.config.Permit = func() error { return nil }
	}
	if config.Dial == nil {
		n.config.Dial = func(ctx context.Context, link *network.Link) (net.Conn, error) { return link.Dial(ctx, wire.Port) }
	}
	if config.Host == nil {
		n.config.Host = thisHost{}
	}
	n.ledger.host = n.config.Host
	n.ctx, n.cancel = context.WithCancel(context.WithoutCancel(ctx))
	n.runtimes.open = config.OpenDriver
	n.pools.init(config.PoolSize)
	n.cache.limit = config.Snapshots.CacheBytes

	var err error
	if n.primary, err = n.runtimes.get(config.Runtime); err == nil {
		err = n.ledger.init(config.Capacity, n.primary.info.Storage)
	}
	if err == nil {
		err = n.adoptAll(ctx)
	}
	if err == nil {
		err = n.Undrain(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	n.spawn(n.refillPools)
	n.spawn(n.keepHouse)
	n.spawn(n.relievePressure)
	return n, nil
}

// Close stops the node's work and destroys its warm machines. Sandboxes run on.
func (n *Node) Close() error {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.cancel()
	n.tasks.Wait()
	for _, m := range n.pools.drain() {
		n.destroy(m)
	}
	for _, r := range n.allResidents() {
		n.evict(r)
		r.machine.disconnect()
	}
	return n.runtimes.close()
}

// spawn runs task in the background, unless the node is closed. Close ends
// its context and waits for it.
func (n *Node) spawn(task func(context.Context)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed {
		n.tasks.Go(func() { task(n.ctx) })
	}
}

// Info describes the node as it is now.
func (n *Node) Info() sandbox.NodeInfo {
	residents, residentMiB := n.allResidents(), 0
	for _, r := range residents {
		residentMiB += r.machine.resources.MemoryMiB
	}
	return sandbox.NodeInfo{
		ID: n.config.ID, Runtime: n.config.Runtime, Isolation: n.primary.info.Isolation, Stamp: n.primary.info.Stamp,
		CPUs: runtime.NumCPU(), MemoryMiB: n.ledger.capacity.MemoryMiB,
		Sandboxes: len(residents), ResidentMiB: residentMiB, ReservedMiB: n.ledger.reserved(), Pools: n.pools.describe(),
		MaxSandboxes: n.ledger.capacity.Sandboxes, MaxReservedMiB: n.ledger.promisable(), Full: n.ledger.checkHost() != nil,
		Queued: n.queue.length(), Draining: n.ledger.draining.Load(),
	}
}

// LargestMemoryMiB is the most memory that one sandbox can have.
func (n *Node) LargestMemoryMiB() int { return n.ledger.capacity.MemoryMiB }

// Ready fails, saying why, if a sandbox of the default size can't be made now.
func (n *Node) Ready(context.Context) error {
	if n.pools.anyReady() {
		return nil
	}
	return n.ledger.check(n.config.DefaultResources)
}
