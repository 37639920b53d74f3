package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// streamIdleTimeout is how long a stream may send nothing, not even the empty lines
// that keep it open, before its connection counts as dead.
const streamIdleTimeout = time.Minute

// lines reads the values of a [v1.MediaTypeStream] answer.
type lines[T any] struct {
	client *Client
	body   io.ReadCloser
	reader *bufio.Reader
}

// openLines makes r, with retries, and returns its stream. The caller closes it.
func openLines[T any](ctx context.Context, c *Client, r request) (stream *lines[T], err error) {
	err = c.retry(ctx, r, func() error {
		stream, err = sendLines[T](ctx, c, r)
		return err
	})
	return stream, err
}

// sendLines is openLines with no retries.
func sendLines[T any](ctx context.Context, c *Client, r request) (*lines[T], error) {
	resp, err := c.send(ctx, r)
	if err != nil {
		return nil, err
	}
	return &lines[T]{client: c, body: resp.Body, reader: bufio.NewReaderSize(resp.Body, 64<<10)}, nil
}

// next returns the next value; ctx is the one that opened the stream. The error
// is io.EOF if the server ended the stream, a [*v1.Error] if it reported a
// failure, and a [*ConnectionError] if the stream broke.
func (l *lines[T]) next(ctx context.Context) (value T, err error) {
	for {
		watchdog := time.AfterFunc(streamIdleTimeout, l.close)
		line, err := l.reader.ReadBytes('\n')
		watchdog.Stop()
		switch {
		case errors.Is(err, io.EOF) && len(line) == 0:
			return value, io.EOF
		case errors.Is(err, io.EOF):
			return value, l.client.connectionError(ctx, io.ErrUnexpectedEOF)
		case err != nil:
			return value, l.client.connectionError(ctx, err)
		case len(bytes.TrimSpace(line)) > 0:
			return decodeLine[T](line)
		}
	}
}

// decodeLine returns the value or the failure that line holds.
func decodeLine[T any](line []byte) (value T, err error) {
	var failure v1.ErrorResponse
	if bytes.HasPrefix(line, []byte(`{"error":{`)) && json.Unmarshal(line, &failure) == nil && failure.Error != nil {
		return value, failure.Error
	}
	if err := json.Unmarshal(line, &value); err != nil {
		return value, fmt.Errorf("the server sent a malformed event: %w", err)
	}
	return value, nil
}

func (l *lines[T]) close() { _ = l.body.Close() }
