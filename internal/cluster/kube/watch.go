package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// Watch tells seen of every lease and each change, until ctx ends. A deleted
// lease has no version. It returns once the leases of now have been told.
func (c *Client) Watch(ctx context.Context, seen func(Lease)) error {
	selectLeases := func(options *meta.ListOptions) { options.LabelSelector = c.labels().String() }

	// A reflector would retry a refusal for ever.
	options := meta.ListOptions{Limit: 1}
	selectLeases(&options)
	err := c.rest.Get().Namespace(c.namespace).Resource(leases).VersionedParams(&options, meta.ParameterCodec).Timeout(time.Minute).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("list the nodes' leases: %w", err)
	}

	listed := make(chan struct{})
	store := &leaseStore{seen: seen, known: map[string]bool{}, listed: sync.OnceFunc(func() { close(listed) })}
	source := cache.NewFilteredListWatchFromClient(c.rest, leases, c.namespace, selectLeases)
	reflector := cache.NewReflectorWithOptions(source, &coordination.Lease{}, store, cache.ReflectorOptions{
		// Tries are at most 4 s apart. With the default, a replica would see no node for up to a minute after an outage.
		Backoff: &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: 3, Cap: 2 * time.Second, Jitter: 1},
	})
	go reflector.RunWithContext(ctx)
	select {
	case <-listed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// leaseStore is a [cache.ReflectorStore] that passes every change on. A reflector calls it from one goroutine.
type leaseStore struct {
	seen func(Lease)
	// known has the nodes that have a lease.
	known map[string]bool
	// listed is called after each complete list.
	listed func()
}

func (s *leaseStore) Add(object any) error {
	lease := leaseOf(object.(*coordination.Lease))
	s.known[lease.Node] = true
	s.seen(lease)
	return nil
}

func (s *leaseStore) Update(object any) error { return s.Add(object) }

func (s *leaseStore) Delete(object any) error {
	node := leaseOf(object.(*coordination.Lease)).Node
	delete(s.known, node)
	s.seen(Lease{Node: node})
	return nil
}

// Replace also reports the deletions that the watch has missed.
func (s *leaseStore) Replace(objects []any, _ string) error {
	before := s.known
	s.known = map[string]bool{}
	for _, object := range objects {
		_ = s.Add(object) // It never fails.
	}
	for node := range before {
		if !s.known[node] {
			s.seen(Lease{Node: node})
		}
	}
	s.listed()
	return nil
}

func (s *leaseStore) Resync() error { return nil }
