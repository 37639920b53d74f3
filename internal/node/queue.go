package node

import (
	"context"
	"slices"
	"sync"
)

// A queue holds this many requests, and one team may have half of them.
const maxQueued = 1024

// turnstile lets requests through one at a time. Teams take turns, so that one
// team's burst does not keep another waiting behind all of it.
type turnstile struct {
	mu   sync.Mutex
	busy bool
	// teams is in the order of their turns, and has only those that wait.
	teams   []string
	waiting map[string][]chan struct{}
	queued  int
}

// enter waits for team's turn. The caller calls leave, unless it fails.
func (t *turnstile) enter(ctx context.Context, team string) error {
	t.mu.Lock()
	if !t.busy {
		defer t.mu.Unlock()
		t.busy = true
		return nil
	}
	if t.queued >= maxQueued || len(t.waiting[team]) >= maxQueued/2 {
		defer t.mu.Unlock()
		return hostFull("%d requests are waiting for it", t.queued)
	}
	if t.waiting == nil {
		t.waiting = map[string][]chan struct{}{}
	}
	if len(t.waiting[team]) == 0 {
		t.teams = append(t.teams, team)
	}
	turn := make(chan struct{})
	t.waiting[team] = append(t.waiting[team], turn)
	t.queued++
	t.mu.Unlock()

	select {
	case <-turn:
		return nil
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if at := slices.Index(t.waiting[team], turn); at >= 0 {
		t.dequeue(team, at)
	} else {
		t.pass()
	}
	return ctx.Err()
}

func (t *turnstile) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pass()
}

// pass gives the turn to the next team. It needs t.mu.
func (t *turnstile) pass() {
	if t.busy = len(t.teams) > 0; t.busy {
		team := t.teams[0]
		t.teams = append(t.teams[1:], team)
		close(t.waiting[team][0])
		t.dequeue(team, 0)
	}
}

// dequeue needs t.mu.
func (t *turnstile) dequeue(team string, at int) {
	t.queued--
	if t.waiting[team] = slices.Delete(t.waiting[team], at, at+1); len(t.waiting[team]) == 0 {
		delete(t.waiting, team)
		t.teams = slices.DeleteFunc(t.teams, func(other string) bool { return other == team })
	}
}

// length counts the requests that wait, the one whose turn it is included.
func (t *turnstile) length() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.busy {
		return t.queued + 1
	}
	return 0
}
