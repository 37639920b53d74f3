// Package keyed provides a lock for each key, which costs nothing while it is free.
package keyed

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Mutex is a set of locks. The zero value is ready to use.
type Mutex struct {
	mu   sync.Mutex
	held map[string]*entry
}

type entry struct {
	token chan struct{}
	users int
}

// Held returns the keys whose locks are held or waited for.
func (m *Mutex) Held() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.held))
}

// Lock waits for key's lock, or for the end of ctx.
func (m *Mutex) Lock(ctx context.Context, key string) (unlock func(), err error) {
	return m.acquire(ctx, key, 1)
}

// Semaphore lets Size users at a time hold each key.
type Semaphore struct {
	Size  int
	locks Mutex
}

// Acquire waits for one of key's places, or for the end of ctx.
func (s *Semaphore) Acquire(ctx context.Context, key string) (release func(), err error) {
	return s.locks.acquire(ctx, key, s.Size)
}

func (m *Mutex) acquire(ctx context.Context, key string, size int) (release func(), err error) {
	m.mu.Lock()
	e := m.held[key]
	if e == nil {
		if m.held == nil {
			m.held = map[string]*entry{}
		}
		e = &entry{token: make(chan struct{}, size)}
		m.held[key] = e
	}
	e.users++
	m.mu.Unlock()

	leave := func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		e.users--
		if e.users == 0 {
			delete(m.held, key)
		}
	}
	select {
	case e.token <- struct{}{}:
		return func() {
			<-e.token
			leave()
		}, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
