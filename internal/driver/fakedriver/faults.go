package fakedriver

import (
	"context"
	"sync"
)

// Call names a method of a driver or of a machine.
type Call string

// The calls that can be made to fail or hang.
const (
	Prepare  Call = "prepare"
	Start    Call = "start"
	Adopt    Call = "adopt"
	Sweep    Call = "sweep"
	Snapshot Call = "snapshot"
	Freeze   Call = "freeze"
	Thaw     Call = "thaw"
	Salvage  Call = "salvage"
	Destroy  Call = "destroy"
)

// Faults makes calls fail or hang, and counts them. The zero value lets all pass.
type Faults[K comparable] struct {
	mu      sync.Mutex
	failing map[K]error
	// hanging has a channel for each call, which Heal closes.
	hanging map[K]chan struct{}
	counts  map[K]int
}

// Fail makes calls return err, until Heal.
func (f *Faults[K]) Fail(err error, calls ...K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failing == nil {
		f.failing = map[K]error{}
	}
	for _, call := range calls {
		f.failing[call] = err
	}
}

// Hang makes calls wait for the end of their context, or for Heal.
func (f *Faults[K]) Hang(calls ...K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hanging == nil {
		f.hanging = map[K]chan struct{}{}
	}
	for _, call := range calls {
		if f.hanging[call] == nil {
			f.hanging[call] = make(chan struct{})
		}
	}
}

// Heal undoes Fail and Hang. The calls that were hanging carry on.
func (f *Faults[K]) Heal() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, healed := range f.hanging {
		close(healed)
	}
	f.failing, f.hanging = nil, nil
}

// Count returns how often call has been made, failures included.
func (f *Faults[K]) Count(call K) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[call]
}

// Enter counts a call, waits while it hangs, and returns its failure.
func (f *Faults[K]) Enter(ctx context.Context, call K) error {
	f.mu.Lock()
	if f.counts == nil {
		f.counts = map[K]int{}
	}
	f.counts[call]++
	err, healed := f.failing[call], f.hanging[call]
	f.mu.Unlock()
	if healed != nil {
		select {
		case <-healed:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
