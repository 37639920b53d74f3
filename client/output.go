package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// eventSource is one connection that carries a command's events.
type eventSource interface {
	next(context.Context) (v1.CommandEvent, error)
	close()
}

// Output follows a command's output. When its connection breaks it attaches
// again, with no gap and no repeat. One goroutine at a time may read it, and it must be closed.
type Output struct {
	// Command is the command as it was when the output was opened.
	Command v1.Command

	ctx    context.Context
	cancel context.CancelFunc
	client *Client
	// reattach opens a source at a cursor, in one attempt.
	reattach func(ctx context.Context, command string, at v1.Cursor) (eventSource, error)
	source   eventSource
	cursor   v1.Cursor
	// err ends the output. It is io.EOF after the exit.
	err error
}

// Stream starts a command and follows its output. The end of ctx, like
// [Output.Close], leaves the command running.
func (c *Client) Stream(ctx context.Context, sandbox string, req v1.CommandRequest) (*Output, error) {
	start := request{method: http.MethodPost, path: route("sandboxes", sandbox, "exec", "stream"), header: idempotent(ctx), body: req}
	o := c.newOutput(ctx, c.outputAt(sandbox))
	return o.begin(func() (eventSource, error) { return sendForOutput(o.ctx, c, start) })
}

// Attach follows a command's output from a cursor, also after it has ended.
func (c *Client) Attach(ctx context.Context, sandbox, command string, from v1.Cursor) (*Output, error) {
	o := c.newOutput(ctx, c.outputAt(sandbox))
	return o.begin(func() (eventSource, error) { return o.reattach(o.ctx, command, from) })
}

func (c *Client) outputAt(sandbox string) func(context.Context, string, v1.Cursor) (eventSource, error) {
	return func(ctx context.Context, command string, at v1.Cursor) (eventSource, error) {
		return sendForOutput(ctx, c, request{
			method: http.MethodGet, path: commandRoute(sandbox, command, "output"), query: queryOf("cursor", at.String()),
		})
	}
}

func (c *Client) newOutput(ctx context.Context, reattach func(context.Context, string, v1.Cursor) (eventSource, error)) *Output {
	o := &Output{client: c, reattach: reattach}
	o.ctx, o.cancel = context.WithCancel(ctx)
	return o
}

// begin opens the first source, with retries, and reads its first event.
func (o *Output) begin(open func() (eventSource, error)) (*Output, error) {
	err := o.client.retry(o.ctx, request{repeatable: true}, func() error {
		source, err := open()
		if err != nil {
			return err
		}
		o.source = source
		event, err := o.read()
		if err != nil {
			return err
		}
		if event.Command == nil {
			return fmt.Errorf("%s began a command's output with a %q event", o.client.url, event.Type)
		}
		o.Command = *event.Command
		return nil
	})
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

// read returns the next event of the present source, or of a new one if there is none.
func (o *Output) read() (v1.CommandEvent, error) {
	if o.source == nil {
		source, err := o.reattach(o.ctx, o.Command.ID, o.cursor)
		if err != nil {
			return v1.CommandEvent{}, err
		}
		o.source = source
	}
	event, err := o.source.next(o.ctx)
	if errors.Is(err, io.EOF) {
		err = o.client.connectionError(o.ctx, io.ErrUnexpectedEOF)
	}
	if err == nil && event.Exit != nil {
		// Reading to the end lets the connection be used again.
		_, _ = o.source.next(o.ctx)
	}
	if err != nil || event.Exit != nil {
		o.source.close()
		o.source = nil
	}
	if err == nil && event.Cursor != (v1.Cursor{}) {
		o.cursor = event.Cursor
	}
	return event, err
}

// Next returns the next output, dropped or exit event. It returns io.EOF after the exit, and only then.
func (o *Output) Next() (v1.CommandEvent, error) {
	event, err := o.borrowNext()
	if event.Base64 != nil {
		event = event.WithBytes(bytes.Clone(event.Base64))
	}
	return event, err
}

// borrowNext is Next, but the event's Base64 may be text, and is good only until the next call.
func (o *Output) borrowNext() (v1.CommandEvent, error) {
	var wait backoff
	for o.err == nil {
		event, err := o.read()
		switch {
		case err != nil:
			o.err = o.client.waitToRetry(o.ctx, &wait, err, true)
			if o.err != nil {
				o.cancel()
			}
		case event.Type == v1.EventAttached:
			wait.since = time.Time{}
		default:
			if event.Exit != nil {
				o.err = io.EOF
				o.cancel()
			}
			return event, nil
		}
	}
	return v1.CommandEvent{}, o.err
}

// Cursor is the position after the last event that Next returned.
func (o *Output) Cursor() v1.Cursor { return o.cursor }

// DroppedError reports that a command's log had let some output go before it was read.
type DroppedError struct{ Bytes int64 }

func (e *DroppedError) Error() string {
	return fmt.Sprintf("%d bytes of output are missing: the command's log no longer held them", e.Bytes)
}

// Copy writes the rest of the output to stdout and stderr, and returns how the
// command ended. A terminal's output goes to stdout. At a gap it returns a
// [*DroppedError], and may be called again to go on.
func (o *Output) Copy(stdout, stderr io.Writer) (*v1.Exit, error) {
	for {
		event, err := o.borrowNext()
		switch event.Type {
		case v1.EventExit:
			return event.Exit, nil
		case v1.EventDropped:
			err = &DroppedError{Bytes: event.DroppedBytes}
		case v1.EventStdout, v1.EventTerminal:
			_, err = stdout.Write(event.Bytes())
		case v1.EventStderr:
			_, err = stderr.Write(event.Bytes())
		}
		if err != nil {
			return nil, err
		}
	}
}

// Close detaches, and leaves the command running. It may be called during a read, which then fails.
func (o *Output) Close() { o.cancel() }
