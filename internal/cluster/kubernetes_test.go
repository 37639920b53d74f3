package cluster

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// fakeAPIServer keeps leases with Kubernetes' rules of versions. e2e/cluster uses the real one.
type fakeAPIServer struct {
	mu       sync.Mutex
	version  int
	leases   map[string]kube.Lease
	retiring map[string]bool
	watchers []*watcher
}

// watcher is one replica's watch, which can lag.
type watcher struct {
	seen    func(kube.Lease)
	paused  bool
	backlog []kube.Lease
}

func newFakeAPIServer() *fakeAPIServer {
	return &fakeAPIServer{leases: map[string]kube.Lease{}, retiring: map[string]bool{}}
}

func (s *fakeAPIServer) watch(seen func(kube.Lease)) *watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, lease := range s.leases {
		seen(lease)
	}
	w := &watcher{seen: seen}
	s.watchers = append(s.watchers, w)
	return w
}

func (s *fakeAPIServer) setPaused(w *watcher, paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.paused = paused
	w.deliver()
}

func (w *watcher) deliver() {
	if w.paused {
		return
	}
	for _, lease := range w.backlog {
		w.seen(lease)
	}
	w.backlog = nil
}

func (s *fakeAPIServer) setRetiring(node string, retiring bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retiring[node] = retiring
}

func (s *fakeAPIServer) lease(node string) kube.Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	lease := s.leases[node]
	lease.Node = node
	return lease
}

// change stores or deletes a lease that is still at its version.
func (s *fakeAPIServer) change(lease kube.Lease, remove bool) (kube.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leases[lease.Node].Version != lease.Version {
		return kube.Lease{}, kube.ErrChanged
	}
	s.version++
	lease.Version = strconv.Itoa(s.version)
	// Real clocks move between two writes, and the simulated one need not.
	lease.Renewed = lease.Renewed.Round(time.Millisecond)
	if old := s.leases[lease.Node]; lease.Report != old.Report && !lease.Renewed.After(old.Renewed) {
		lease.Renewed = old.Renewed.Add(time.Millisecond)
	}
	s.leases[lease.Node] = lease
	if remove {
		delete(s.leases, lease.Node)
		lease = kube.Lease{Node: lease.Node}
	}
	for _, w := range s.watchers {
		w.backlog = append(w.backlog, lease)
		w.deliver()
	}
	return lease, nil
}

// service names what a process depends on.
type service string

const (
	kubeAPI service = "kubernetes"
	// kubeDelete is only the deletion of a lease.
	kubeDelete service = "delete a lease"
	database   service = "database"
)

// uplink is one process's way to Kubernetes and to its membership in the catalog.
type uplink struct {
	fakedriver.Faults[service]
	*catalog.Catalog
	server *fakeAPIServer
}

func (u *uplink) Lease(ctx context.Context, node string) (kube.Lease, error) {
	if err := u.Enter(ctx, kubeAPI); err != nil {
		return kube.Lease{}, err
	}
	return u.server.lease(node), nil
}

func (u *uplink) Write(ctx context.Context, lease kube.Lease) (kube.Lease, error) {
	if err := u.Enter(ctx, kubeAPI); err != nil {
		return kube.Lease{}, err
	}
	return u.server.change(lease, false)
}

func (u *uplink) Revoke(ctx context.Context, lease kube.Lease) (kube.Lease, error) {
	return u.Write(ctx, lease)
}

func (u *uplink) Delete(ctx context.Context, lease kube.Lease) error {
	if err := u.Enter(ctx, kubeDelete); err != nil {
		return err
	}
	_, err := u.server.change(lease, true)
	return err
}

func (u *uplink) Retiring(ctx context.Context, node string) (bool, error) {
	if err := u.Enter(ctx, kubeAPI); err != nil {
		return false, err
	}
	u.server.mu.Lock()
	defer u.server.mu.Unlock()
	return u.server.retiring[node], nil
}

func (u *uplink) JoinNode(ctx context.Context, id string, hold time.Duration) (int64, error) {
	if err := u.Enter(ctx, database); err != nil {
		return 0, err
	}
	return u.Catalog.JoinNode(ctx, id, hold)
}

func (u *uplink) HoldNode(ctx context.Context, id string, hold time.Duration) (bool, error) {
	if err := u.Enter(ctx, database); err != nil {
		return false, err
	}
	return u.Catalog.HoldNode(ctx, id, hold)
}
