package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/template/build"
)

const (
	stewardEvery = time.Second
	// kubePatience bounds one request to Kubernetes.
	kubePatience = 5 * time.Second
)

// Steward does what no request asks for, until ctx ends. One replica should at a
// time, though no step relies on that. timeout is that of a node with no lease.
func (r *Router) Steward(ctx context.Context, leases *kube.Client, timeout time.Duration) {
	w := &watch{Router: r, kube: leases, timeout: timeout, since: time.Now(), unleased: map[catalog.NodeRecord]time.Time{}}
	var pools []string
	var chores sync.WaitGroup
	for what, chore := range map[string]func(context.Context) error{
		"watch for lost nodes":         w.look,
		"recover from lost nodes":      r.recoverLost,
		"hand over from leaving nodes": r.handOverAll,
		"tell nodes of warm pools":     func(ctx context.Context) error { return r.spreadPools(ctx, &pools) },
	} {
		chores.Go(func() {
			for pause := stewardEvery; sleep(ctx, pause); {
				pause = stewardEvery
				if err := chore(ctx); err != nil && ctx.Err() == nil {
					r.log.Warn(what, "error", fmt.Sprintf("%.1000s", err))
					pause *= 3
				}
			}
		})
	}
	chores.Wait()
}

// watch declares nodes lost, by the rules in tenure.go.
type watch struct {
	*Router
	kube    *kube.Client
	timeout time.Duration
	// since is when the catalog and Kubernetes last failed the watch. Silence
	// before that does not count, as the nodes could not reach them either.
	since time.Time
	// unleased has when each node was first found, in its term, with no lease.
	unleased map[catalog.NodeRecord]time.Time
}

func (w *watch) look(ctx context.Context) error {
	nodes, err := w.catalog.Nodes(ctx)
	unleased := map[catalog.NodeRecord]time.Time{}
	for _, node := range nodes {
		lease, heard := w.lastHeard(node.ID)
		if lease.Version == "" {
			heard, lease.Timeout = cmp.Or(w.unleased[node], time.Now()), w.timeout
			unleased[node] = heard
		}
		settled := node.Lost && lease.Version == ""
		if err == nil && !settled && min(time.Since(heard), time.Since(w.since)) > lease.Timeout {
			err = w.lose(ctx, node, lease)
		}
	}
	if w.unleased = unleased; err != nil {
		w.since = time.Now()
	}
	return err
}

// lose needs node to have been read before it is called.
func (w *watch) lose(ctx context.Context, node catalog.NodeRecord, lease kube.Lease) (err error) {
	ctx, cancel := context.WithTimeout(ctx, kubePatience)
	defer cancel()
	if lease.Version != "" {
		lease, err = w.kube.Revoke(ctx, lease)
	} else if lease, err = w.kube.Lease(ctx, node.ID); lease.Version != "" {
		return nil
	}
	lost := false
	if err == nil {
		lost, err = w.catalog.LoseNode(ctx, node)
	}
	if lost {
		w.log.Warn("a node is lost", "node", node.ID)
		err = build.FailInterrupted(ctx, w.catalog, func(id string) bool { return id == node.ID })
	}
	if lost && err == nil && lease.Version != "" {
		err = w.kube.Delete(ctx, lease)
	}
	if errors.Is(err, kube.ErrChanged) {
		return nil
	}
	return err
}

// spreadPools tells every node when the settings differ from told.
func (r *Router) spreadPools(ctx context.Context, told *[]string) error {
	settings, err := r.catalog.PoolSettings(ctx)
	if err != nil || slices.Equal(settings, *told) {
		return err
	}
	*told = settings // A node that misses this looks by itself when it starts, and every few minutes.
	return each(r.targets(func(l *listing) bool { return l.Serving }), func(to peer.Target) error {
		_, err := syncPools.Do(ctx, to, none{})
		return err
	})
}
