package node

import (
	"context"
	"slices"
	"sync"
)

// A queue holds this many requests, and one team may have half of them.
const maxQueued = 1024

// fairQueue lets requests through one at a time. Teams take turns, so that one
// team's burst does not keep another waiting behind all of it.
type fairQueue struct {
	mu   sync.Mutex
	busy bool
	// teams is in the order of their turns, and has only those that wait.
	teams   []string
	waiting map[string][]chan struct{}
	queued  int
}

// enter waits for team's turn. The caller calls leave, unless it fails.
func (q *fairQueue) enter(ctx context.Context, team string) error {
	q.mu.Lock()
	if !q.busy {
		defer q.mu.Unlock()
		q.busy = true
		return nil
	}
	if q.queued >= maxQueued || len(q.waiting[team]) >= maxQueued/2 {
		defer q.mu.Unlock()
		return hostFull("%d requests are waiting for it", q.queued)
	}
	if q.waiting == nil {
		q.waiting = map[string][]chan struct{}{}
	}
	if len(q.waiting[team]) == 0 {
		q.teams = append(q.teams, team)
	}
	turn := make(chan struct{})
	q.waiting[team] = append(q.waiting[team], turn)
	q.queued++
	q.mu.Unlock()

	select {
	case <-turn:
		return nil
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if at := slices.Index(q.waiting[team], turn); at >= 0 {
		q.dequeueLocked(team, at)
	} else {
		q.passLocked()
	}
	return ctx.Err()
}

func (q *fairQueue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.passLocked()
}

// passLocked gives the turn to the next team.
func (q *fairQueue) passLocked() {
	q.busy = len(q.teams) > 0
	if q.busy {
		team := q.teams[0]
		q.teams = append(q.teams[1:], team)
		close(q.waiting[team][0])
		q.dequeueLocked(team, 0)
	}
}

func (q *fairQueue) dequeueLocked(team string, at int) {
	q.queued--
	q.waiting[team] = slices.Delete(q.waiting[team], at, at+1)
	if len(q.waiting[team]) == 0 {
		delete(q.waiting, team)
		q.teams = slices.DeleteFunc(q.teams, func(other string) bool { return other == team })
	}
}

// length counts the requests that wait, the one whose turn it is included.
func (q *fairQueue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy {
		return q.queued + 1
	}
	return 0
}
