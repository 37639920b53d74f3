package guest

import (
	"context"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const (
	maxWatchers = 100
	// maxQueuedEvents bounds the events that wait for a poll, and maxBatch those of one poll.
	maxQueuedEvents = 32 << 10
	maxBatch        = 256
	// watcherGrace is how long a watcher that is not kept lasts without a poll.
	watcherGrace = 10 * time.Minute
)

// watchers are a sandbox's watchers by id.
type watchers struct {
	mu   sync.Mutex
	byID map[string]*watcher
}

// watcher queues the events of a directory until they are polled.
type watcher struct {
	source *inotify
	// expiry is nil if the watcher is kept.
	expiry *time.Timer

	mu      sync.Mutex
	changed changed
	queue   []wire.FileEvent
	// failure follows the queue.
	failure error
	// token is the latest poll's, and batch what it has been answered with.
	token string
	batch []wire.FileEvent
	polls int
}

func (a *agent) watch(_ *session, args wire.Watch) (none, error) {
	dir, err := a.resolveDir(args.Path)
	if err != nil {
		return none{}, err
	}
	all := &a.watchers
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID[args.ID] != nil {
		return none{}, nil
	}
	if len(all.byID) >= maxWatchers {
		return none{}, wire.Errorf(wire.CodeTooLarge, "the sandbox already has %d watchers: remove one first", maxWatchers)
	}
	w := new(watcher)
	if w.source, err = newInotify(dir, args.WatchOptions); err != nil {
		return none{}, err
	}
	if !args.Keep {
		w.expiry = time.AfterFunc(watcherGrace, func() { _, _ = a.unwatch(nil, wire.Poll{ID: args.ID}) })
	}
	if all.byID == nil {
		all.byID = map[string]*watcher{}
	}
	all.byID[args.ID] = w
	go func() { w.fail(w.source.run(w.push)) }()
	return none{}, nil
}

func noWatcher(id string) error {
	return wire.Errorf(wire.CodeNotFound, "watcher %q was not found", id)
}

func (a *agent) unwatch(_ *session, args wire.Poll) (none, error) {
	a.watchers.mu.Lock()
	w := a.watchers.byID[args.ID]
	delete(a.watchers.byID, args.ID)
	a.watchers.mu.Unlock()
	if w == nil {
		return none{}, noWatcher(args.ID)
	}
	w.fail(noWatcher(args.ID))
	if w.expiry != nil {
		w.expiry.Stop()
	}
	return none{}, nil
}

func (a *agent) poll(s *session, args wire.Poll) (wire.PollResult, error) {
	a.watchers.mu.Lock()
	w := a.watchers.byID[args.ID]
	a.watchers.mu.Unlock()
	if w == nil {
		return wire.PollResult{}, noWatcher(args.ID)
	}
	if !args.Wait {
		w.source.flush()
	}
	return w.poll(s.context(), args)
}

func (w *watcher) poll(ctx context.Context, args wire.Poll) (wire.PollResult, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.expiry != nil {
		w.polls++
		w.expiry.Stop()
		defer func() {
			if w.polls--; w.polls == 0 {
				w.expiry.Reset(watcherGrace)
			}
		}()
	}
	if w.token != args.Token {
		w.token, w.batch = args.Token, nil
		w.changed.notify()
	}
	for w.token == args.Token {
		if len(w.batch) == 0 {
			n := min(len(w.queue), maxBatch)
			w.batch, w.queue = w.queue[:n], w.queue[n:]
		}
		if len(w.batch) == 0 && w.failure != nil {
			return wire.PollResult{}, w.failure
		}
		if len(w.batch) > 0 || !args.Wait {
			return wire.PollResult{Events: w.batch, More: len(w.queue) > 0}, nil
		}
		if err := w.changed.wait(ctx, &w.mu); err != nil {
			return wire.PollResult{}, err
		}
	}
	return wire.PollResult{}, wire.Errorf(wire.CodeConflict, "another poll has taken over the watcher")
}

var errEventsLost = wire.Errorf(wire.CodeTooLarge, "files changed faster than their events were read, and some were lost: watch again")

func (w *watcher) push(event wire.FileEvent) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.queue) - 1
	switch {
	case last >= 0 && w.queue[last].Type == event.Type && w.queue[last].Name == event.Name:
		w.queue[last] = event
	case len(w.queue) >= maxQueuedEvents:
		return errEventsLost
	default:
		w.queue = append(w.queue, event)
	}
	w.changed.notify()
	return nil
}

// fail ends the watcher. The first cause stands.
func (w *watcher) fail(cause error) {
	w.source.file.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = cause
	}
	w.changed.notify()
}
