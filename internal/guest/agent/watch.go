package agent

import (
	"context"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The protocol's types, which package wire documents.
type (
	WatchOptions  = wire.WatchOptions
	FileEvent     = wire.FileEvent
	FileEventType = wire.FileEventType
)

// The kinds of [FileEvent].
const (
	FileCreated = wire.FileCreated
	FileWritten = wire.FileWritten
	FileRemoved = wire.FileRemoved
	FileRenamed = wire.FileRenamed
	FileChmod   = wire.FileChmod
)

// maxPolls bounds how many batches one PollWatcher gathers.
const maxPolls = 16

// Watcher reports the changes in a directory. The agent queues them, so a
// broken connection loses none. One goroutine at a time may call Next.
type Watcher struct {
	client *Client
	// poll is the next poll. Its token changes only once it has been answered.
	poll       wire.Poll
	generation int64
	events     []FileEvent
}

func (f Files) watch(ctx context.Context, dir string, options WatchOptions, keep bool) (*Watcher, error) {
	args := wire.Watch{Path: f.path(dir), WatchOptions: options, ID: sandbox.NewID("w"), Keep: keep}
	if err := checkPath(args.Path); err != nil {
		return nil, err
	}
	req := request{op: wire.OpWatch, args: args, use: repeatable, wait: slowReply}
	k, err := f.client.open(ctx, &req, nil)
	if err != nil {
		return nil, err
	}
	k.finish(true)
	return &Watcher{client: f.client, poll: wire.Poll{ID: args.ID, Token: sandbox.NewID(""), Wait: true}, generation: req.generation}, nil
}

// Watch reports every change in dir from the moment that it returns. The watcher must be closed.
func (f Files) Watch(ctx context.Context, dir string, options WatchOptions) (*Watcher, error) {
	return f.watch(ctx, dir, options, false)
}

// Next returns the next change. It fails with too_large if changes were lost.
// If ctx ends first it returns ctx's error, and may be called again.
func (w *Watcher) Next(ctx context.Context) (FileEvent, error) {
	if len(w.events) == 0 {
		result, err := w.client.poll(ctx, request{args: w.poll, use: Use{Resumable: true}, wait: unboundedReply, generation: w.generation})
		if err != nil {
			return FileEvent{}, err
		}
		if len(result.Events) == 0 {
			return FileEvent{}, explain(ctx, wire.Malformed("an empty batch of events"))
		}
		w.events, w.poll.Token = result.Events, sandbox.NewID("")
	}
	event := w.events[0]
	w.events = w.events[1:]
	return event, nil
}

// Close removes the watcher. If that fails, the agent removes it later by itself.
func (w *Watcher) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), detachTimeout)
	defer cancel()
	return w.client.do(ctx, request{op: wire.OpUnwatch, args: wire.Poll{ID: w.poll.ID}}, nil)
}

func (c *Client) poll(ctx context.Context, req request) (wire.PollResult, error) {
	var result wire.PollResult
	req.op = wire.OpPoll
	if err := c.do(ctx, req, &result); err != nil {
		return result, err
	}
	for _, event := range result.Events {
		if err := checkFileEvent(event); err != nil {
			return wire.PollResult{}, explain(ctx, err)
		}
	}
	return result, nil
}

// CreateWatcher makes a watcher that lives in the sandbox until it is removed, and returns its id.
func (f Files) CreateWatcher(ctx context.Context, dir string, options WatchOptions) (string, error) {
	w, err := f.watch(ctx, dir, options, true)
	if err != nil {
		return "", err
	}
	return w.poll.ID, nil
}

// PollWatcher returns the changes since the last poll, without waiting. It
// fails with not_found if there is no such watcher.
func (c *Client) PollWatcher(ctx context.Context, id string) ([]FileEvent, error) {
	var events []FileEvent
	for range maxPolls {
		result, err := c.poll(ctx, request{args: wire.Poll{ID: id, Token: sandbox.NewID("")}, use: repeatable})
		if err != nil && len(events) == 0 {
			return nil, err
		}
		events = append(events, result.Events...)
		if !result.More {
			break
		}
	}
	return events, nil
}

// RemoveWatcher removes a watcher made by [Files.CreateWatcher].
func (c *Client) RemoveWatcher(ctx context.Context, id string) error {
	return c.do(ctx, request{op: wire.OpUnwatch, args: wire.Poll{ID: id}, use: once}, nil)
}
