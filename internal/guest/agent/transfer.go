package agent

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const (
	// maxArchiveBytes bounds a tar from an agent. Whoever stores one sets a tighter bound.
	maxArchiveBytes = 1 << 40
	// maxListingBytes bounds a listing, which is held in memory.
	maxListingBytes = 64 << 20
)

// download is the data that an agent sends after its reply.
type download struct {
	ctx    context.Context
	client *Client
	call   *call
	data   *wire.DataReader
	// left is how many more bytes may come. If exact, they all must.
	left  int64
	exact bool
	err   error
}

func (c *Client) download(ctx context.Context, k *call, limit int64) *download {
	return &download{ctx: ctx, client: c, call: k, data: k.DataReader(), left: limit}
}

func (d *download) Read(p []byte) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	d.call.setReadDeadline(quickReply)
	n, err := d.data.Read(p)
	d.left -= int64(n)
	if d.exact && d.left == 0 && err == nil {
		// A caller that knows the length may never read again.
		if _, err = d.data.Read(make([]byte, 1)); err == nil {
			d.left--
		}
	}
	switch {
	case d.left < 0:
		n, err = 0, wire.Malformed("more data than is allowed")
	case d.exact && d.left > 0 && errors.Is(err, io.EOF):
		err = wire.Malformed("less data than was announced")
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF):
		d.call.finish(true)
		d.err = io.EOF
		return n, io.EOF
	}
	d.call.finish(false)
	d.err = d.client.explainBreak(d.ctx, err)
	return n, d.err
}

// WriteTo lets io.Copy move large chunks, while there is memory to spare.
func (d *download) WriteTo(w io.Writer) (int64, error) {
	if !budget.TryReserve(d.ctx, wire.BulkSize) {
		return io.Copy(w, struct{ io.Reader }{d})
	}
	defer budget.Release(d.ctx, wire.BulkSize)
	return wire.Copy(w, d)
}

// Close ends the transfer. It may be repeated.
func (d *download) Close() error {
	d.call.finish(false)
	return nil
}

// list makes a call whose data is one JSON value a line, at most limit of them.
func list[T any](ctx context.Context, c *Client, req *request, limit int, check func(*T) error) ([]T, error) {
	k, err := c.open(ctx, req, nil)
	if err != nil {
		return nil, err
	}
	// Each read has its own deadline, so only this one stops an agent that sends a byte at a time.
	ctx, cancel := context.WithTimeout(ctx, slowFactor*c.timeout)
	defer cancel()
	data := c.download(ctx, k, maxListingBytes)
	defer data.Close()
	lines := bufio.NewScanner(budget.NewReader(ctx, data, decodedSize))
	lines.Buffer(nil, wire.MaxFrame)
	items := []T{}
	for lines.Scan() && lines.Err() == nil {
		var item T
		err := wire.Decode(lines.Bytes(), &item)
		if err == nil {
			err = check(&item)
		}
		if err == nil && len(items) == limit {
			err = wire.Malformed("more than %d entries", limit)
		}
		if err != nil || ctx.Err() != nil {
			return nil, explain(ctx, err)
		}
		items = append(items, item)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, explain(ctx, wire.Malformed("an entry of over %d bytes", wire.MaxFrame))
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	return items, nil
}

// uploadSource feeds an upload until the agent answers.
type uploadSource struct {
	io.Reader
	call     *call
	answered chan struct{}
	// err is the reader's own failure.
	err error
}

var errAnsweredEarly = wire.Malformed("an answer before the end of the data")

func (s *uploadSource) Read(p []byte) (int, error) {
	select {
	case <-s.answered:
		return 0, errAnsweredEarly
	default:
	}
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped EOF is a failure, and must not commit a write.
		s.err = err
		return 0, io.ErrUnexpectedEOF
	}
	s.call.setWriteDeadline()
	return n, err
}

// upload sends req and all of r, and reads the reply. If r fails, the agent
// never sees the end of the data. The caller finishes the call.
func (c *Client) upload(ctx context.Context, req request, r io.Reader, result any) (*call, error) {
	k, err := c.send(ctx, &req)
	if err != nil {
		return nil, explain(ctx, err)
	}
	source := &uploadSource{Reader: r, call: k, answered: make(chan struct{})}
	var answer error
	k.setReadDeadline(unboundedReply)
	go func() {
		defer close(source.answered)
		answer = k.ReadJSON(wire.KindReply, result)
	}()

	if err = k.sendData(ctx, source); err != nil {
		k.raw.Close()
	}
	k.setReadDeadline(req.wait)
	<-source.answered
	if err == nil && answer == nil {
		return k, nil
	}
	k.finish(false)
	if source.err != nil {
		return nil, source.err
	}
	if answer != nil && (err == nil || !broken(answer) || errors.Is(err, errAnsweredEarly)) {
		err = answer
	}
	return nil, c.explainBreak(ctx, err)
}

// sendData sends all of r as a stream: in large frames, while there is memory to spare.
func (k *call) sendData(ctx context.Context, r io.Reader) (err error) {
	data := k.DataWriter()
	if budget.TryReserve(ctx, wire.BulkSize) {
		defer budget.Release(ctx, wire.BulkSize)
		_, err = data.ReadFrom(r)
	} else {
		_, err = io.CopyBuffer(frameWriter{k}, r, make([]byte, smallFrame))
	}
	if err != nil {
		return err
	}
	return data.Close()
}

// frameWriter sends each write as a frame of data.
type frameWriter struct{ call *call }

func (w frameWriter) Write(p []byte) (int, error) { return len(p), w.call.Write(wire.KindData, p) }

// put is an upload that ends with its reply.
func (c *Client) put(ctx context.Context, req request, r io.Reader, result any) error {
	k, err := c.upload(ctx, req, r, result)
	if err == nil {
		k.finish(true)
	}
	return err
}
