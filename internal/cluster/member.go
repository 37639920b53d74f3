package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// maxReportedPools bounds the pools in a lease.
const maxReportedPools = 64

// MemberConfig is what a node joins with.
type MemberConfig struct {
	ID string
	// Address is where peers reach the node.
	Address string
	// Timeout is the silence after which the node counts as lost. After a clean stop it is RestartTimeout.
	Timeout, RestartTimeout time.Duration
	Catalog                 MemberCatalog
	Kube                    Kubernetes
	Peers                   *peer.Client
	Log                     *slog.Logger
	// Uptime is the clock of the permit. It defaults to the time since the host's boot.
	Uptime func() time.Duration
}

// Member is a node's side of the cluster.
type Member struct {
	config MemberConfig
	holder leaseHolder
	// Volumes is set before any sandbox runs.
	Volumes *volume.Keeper

	node             atomic.Pointer[node.Node]
	serving, leaving atomic.Bool
	// addresses has where other nodes were last seen, by id.
	addresses sync.Map
	// reportChanged asks for the lease to be written now.
	reportChanged chan struct{}
	// drainLock serializes the changes of leaving.
	drainLock *semaphore.Weighted

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Join enters the cluster. The node has a permit from here on, and gets work after [Member.Serve].
func Join(ctx context.Context, config MemberConfig) (*Member, error) {
	if config.Uptime == nil {
		config.Uptime = hostUptime
	}
	m := &Member{config: config, reportChanged: make(chan struct{}, 1), drainLock: semaphore.NewWeighted(1)}
	m.holder = leaseHolder{
		node: config.ID, timeout: config.Timeout, catalog: config.Catalog, kube: config.Kube, uptime: config.Uptime, report: m.report,
	}
	asked := config.Uptime()
	if _, err := m.holder.join(ctx); err != nil {
		return nil, fmt.Errorf("join the cluster: %w", err)
	}
	m.holder.grantPermit(asked)
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.tasks.Go(m.renewLoop)
	return m, nil
}

// Permit fails with [sandbox.ErrNotHere] while the node may have lost its sandboxes.
func (m *Member) Permit() error { return m.holder.permit() }

// Adopt gives the member the node whose sandboxes it stops when the permit expires.
func (m *Member) Adopt(n *node.Node) { m.node.Store(n) }

// Serve asks for work, and from now on drains the node whenever Kubernetes retires it.
func (m *Member) Serve() {
	m.serving.Store(true)
	m.reportNow()
	m.tasks.Go(m.followRetirement)
}

func (m *Member) reportNow() {
	select {
	case m.reportChanged <- struct{}{}:
	default:
	}
}

func (m *Member) report() Report {
	r := Report{Address: m.config.Address, Info: sandbox.NodeInfo{ID: m.config.ID}, Leaving: m.leaving.Load()}
	if n := m.node.Load(); n != nil {
		r.Info = n.Info()
		r.Serving = m.serving.Load() && m.Permit() == nil
	}
	slices.SortFunc(r.Info.Pools, func(a, b sandbox.PoolInfo) int { return b.Ready - a.Ready })
	r.Info.Pools = r.Info.Pools[:min(len(r.Info.Pools), maxReportedPools)]
	return r
}

// renewLoop keeps the permit, and halts the node while there is none. It is a
// heartbeat, so it keeps its rate after a failure: a back-off would lose the node.
func (m *Member) renewLoop() {
	halted := false
	for {
		select {
		case <-time.After(m.holder.interval()):
		case <-m.reportChanged:
		case <-m.ctx.Done():
			return
		}
		if m.Permit() == nil {
			m.warn("renew the node's lease", m.holder.renew(m.ctx))
		}
		n := m.node.Load()
		if m.Permit() == nil || n == nil {
			continue
		}
		if !halted {
			m.config.Log.Error("the node is cut off from its cluster, and stops its sandboxes")
			n.Halt()
		}
		err := m.rejoin(n)
		m.warn("join the cluster again", err)
		halted = err != nil
	}
}

// warn logs the failure of background work, unless the member is closing.
func (m *Member) warn(what string, err error) {
	if err != nil && m.ctx.Err() == nil {
		m.config.Log.Warn(what, "error", err)
	}
}

// rejoin earns a new permit, once nothing is left of the sandboxes and volumes that have moved.
func (m *Member) rejoin(n *node.Node) error {
	asked := m.config.Uptime()
	if joined, err := m.holder.join(m.ctx); !joined {
		return err
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.config.Timeout/3)
	defer cancel()
	if err := n.DropTaken(ctx); err != nil {
		return err
	}
	if err := m.Volumes.DropTaken(ctx); err != nil {
		return err
	}
	m.holder.grantPermit(asked)
	m.config.Log.Info("the node is back in its cluster")
	n.Continue()
	m.reportNow()
	m.warn("resume the awaited sandboxes", n.RunAwaited(ctx))
	return nil
}

// Close ends the permit. A node that has not left is given time to restart.
func (m *Member) Close() {
	m.serving.Store(false)
	m.cancel()
	m.tasks.Wait()
	hadPermit := m.Permit() == nil
	m.holder.endPermit()
	if !hadPermit || m.leaving.Load() {
		return
	}
	if err := m.requestRestartTime(context.Background()); err != nil {
		m.config.Log.Warn("ask the cluster for time to restart", "error", err)
	}
}

// requestRestartTime needs the permit to have ended, since it writes the lease at any version.
func (m *Member) requestRestartTime(ctx context.Context) error {
	// A cancelled renewal may have been written.
	lease, err := m.holder.read(ctx, m.config.ID)
	if err != nil {
		return err
	}
	return m.holder.write(ctx, lease, m.config.RestartTimeout)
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
