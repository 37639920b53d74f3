package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// reportedPools bounds the pools in a lease.
const reportedPools = 64

// MemberConfig is what a node joins with.
type MemberConfig struct {
	ID string
	// Address is where peers reach the node.
	Address string
	// Timeout is the silence after which the node counts as lost. After a clean stop it is RestartTimeout.
	Timeout, RestartTimeout time.Duration
	Catalog                 *catalog.Catalog
	Kube                    *kube.Client
	Peers                   *peer.Client
	Log                     *slog.Logger
}

// Member is a node's side of the cluster.
type Member struct {
	config MemberConfig
	tenure tenure
	// Volumes is set before any sandbox runs.
	Volumes *volume.Keeper

	node             atomic.Pointer[node.Node]
	serving, leaving atomic.Bool
	// addresses has where other nodes were last seen, by id.
	addresses sync.Map
	// changed asks for the lease to be written now.
	changed chan struct{}
	// draining serializes the changes of leaving.
	draining sync.Mutex

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Join enters the cluster. The node has a permit from here on, and gets work after [Member.Serve].
func Join(ctx context.Context, config MemberConfig) (*Member, error) {
	m := &Member{config: config, changed: make(chan struct{}, 1)}
	m.tenure = tenure{node: config.ID, timeout: config.Timeout, catalog: config.Catalog, kube: config.Kube, report: m.report}
	asked := sinceBoot()
	if _, err := m.tenure.join(ctx); err != nil {
		return nil, fmt.Errorf("join the cluster: %w", err)
	}
	m.tenure.grant(asked)
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.tasks.Go(m.keepTenure)
	return m, nil
}

// Permit fails with [sandbox.ErrNotHere] while the node may have lost its sandboxes.
func (m *Member) Permit() error { return m.tenure.Permit() }

// Adopt gives the member the node whose sandboxes it stops when the permit lapses.
func (m *Member) Adopt(n *node.Node) { m.node.Store(n) }

// Serve asks for work, and from now on drains the node whenever Kubernetes retires it.
func (m *Member) Serve() {
	m.serving.Store(true)
	m.announce()
	m.tasks.Go(m.followRetirement)
}

func (m *Member) announce() {
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (m *Member) report() Report {
	r := Report{Address: m.config.Address, Info: sandbox.NodeInfo{ID: m.config.ID}, Leaving: m.leaving.Load()}
	if n := m.node.Load(); n != nil {
		r.Info, r.Serving = n.Info(), m.serving.Load() && m.Permit() == nil
	}
	slices.SortFunc(r.Info.Pools, func(a, b sandbox.PoolInfo) int { return b.Ready - a.Ready })
	r.Info.Pools = r.Info.Pools[:min(len(r.Info.Pools), reportedPools)]
	return r
}

func (m *Member) keepTenure() {
	log, halted := m.config.Log, false
	for {
		select {
		case <-time.After(m.tenure.interval()):
		case <-m.changed:
		case <-m.ctx.Done():
			return
		}
		if m.Permit() == nil {
			if err := m.tenure.renew(m.ctx); err != nil && m.ctx.Err() == nil {
				log.Warn("renew the node's lease", "error", err)
			}
		}
		n := m.node.Load()
		if m.Permit() == nil || n == nil {
			continue
		}
		if !halted {
			log.Error("the node is cut off from its cluster, and stops its sandboxes")
			n.Halt()
		}
		err := m.rejoin(n)
		if halted = err != nil; halted {
			log.Warn("join the cluster again", "error", err)
		}
	}
}

// rejoin earns a new permit, once nothing is left of the sandboxes that have moved.
func (m *Member) rejoin(n *node.Node) error {
	asked := sinceBoot()
	if joined, err := m.tenure.join(m.ctx); !joined {
		return err
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.config.Timeout/3)
	defer cancel()
	if err := n.DropTaken(ctx); err != nil {
		return err
	}
	m.tenure.grant(asked)
	m.config.Log.Info("the node is back in its cluster")
	n.Continue()
	m.announce()
	if err := n.RunAwaited(ctx); err != nil {
		m.config.Log.Warn("resume the awaited sandboxes", "error", err)
	}
	return nil
}

// setLeaving moves the node's sandboxes and volumes to the store for others to take, or opens the node again.
func (m *Member) setLeaving(ctx context.Context, leaving bool) (sandbox.NodeInfo, error) {
	m.draining.Lock()
	defer m.draining.Unlock()
	defer m.announce()
	m.leaving.Store(leaving)
	var err error
	n := m.node.Load()
	if leaving {
		m.announce()
		if err = n.Drain(ctx); err == nil {
			err = m.Volumes.ParkAll(ctx)
		}
	} else {
		m.Volumes.Reopen()
		err = n.Undrain(ctx)
	}
	return n.Info(), err
}

// followRetirement acts on changes alone, so that it does not undo what an admin asked for.
func (m *Member) followRetirement() {
	for done := false; ; {
		retiring, err := m.retiring(m.ctx)
		if err == nil && retiring != done {
			m.config.Log.Info("Kubernetes has changed the node's standing", "retiring", retiring)
			if _, err = m.setLeaving(m.ctx, retiring); err == nil {
				done = retiring
			}
		}
		if err != nil && m.ctx.Err() == nil {
			m.config.Log.Warn("follow the Kubernetes node", "error", err)
		}
		if !sleep(m.ctx, m.tenure.interval()) {
			return
		}
	}
}

func (m *Member) retiring(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, m.tenure.interval())
	defer cancel()
	return m.config.Kube.Retiring(ctx, m.config.ID)
}

// Stop readies the node for the end of its process. A retiring node gives up
// all that it has. Any other keeps its sandboxes running or, if asked, suspends them.
func (m *Member) Stop(suspend bool) (err error) {
	m.serving.Store(false)
	m.announce()
	switch retiring, _ := m.retiring(m.ctx); { // With no answer it is taken for a restart.
	case m.Permit() != nil:
	case retiring:
		_, err = m.setLeaving(m.ctx, true)
	case suspend:
		err = m.node.Load().Drain(m.ctx)
	}
	return err
}

// Close ends the permit. A node that has not left is given time to restart.
func (m *Member) Close() {
	m.serving.Store(false)
	m.cancel()
	m.tasks.Wait()
	held := m.Permit() == nil
	m.tenure.until.Store(0)
	if !held || m.leaving.Load() {
		return
	}
	// The cancelled renewal may have been written. With the permit ended, any version will do.
	ctx, cancel := context.WithTimeout(context.Background(), m.tenure.interval())
	defer cancel()
	lease, err := m.config.Kube.Lease(ctx, m.config.ID)
	if err == nil {
		err = m.tenure.write(ctx, lease, m.config.RestartTimeout)
	}
	if err != nil {
		m.config.Log.Warn("ask the cluster for time to restart", "error", err)
	}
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
