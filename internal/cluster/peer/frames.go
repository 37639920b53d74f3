package peer

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
)

// A connection that was upgraded to framedProtocol carries the calls of one
// [Stream], one after another. The HTTP exchange opens the first. Then:
//
//	both:    frameData, any number
//	caller:  frameEnd, and later frameOpen for the next call
//	node:    frameAck at once, then frameAccepted or frameRefused
//
// A call that ends in any other way takes the connection with it. Only the two
// peers write frames, so what a guest sends can't pass into a later call.
type frameKind byte

const (
	frameData frameKind = iota + 1
	frameEnd
	// frameOpen holds an [opening].
	frameOpen
	frameAck
	// frameAccepted holds the call's result, and frameRefused a [Failure].
	frameAccepted
	frameRefused
)

const (
	// A frame's header is its kind, and its payload's length in four big-endian bytes.
	frameHeaderSize = 5
	maxFrameSize    = 1 << 20
)

// ErrCallEnded is what a handler reads once the caller has released a stream as reusable.
var ErrCallEnded = errors.New("the caller has ended the call")

// opening is what the HTTP request says of the first call.
type opening[In any] struct {
	Argument In                     `json:"argument"`
	Trace    propagation.MapCarrier `json:"trace,omitempty"`
}

// framedConn reads and writes frames. One goroutine may read while others write.
type framedConn struct {
	conn   net.Conn
	reader *bufio.Reader
	// unread is what is left of the data frame being read.
	unread int
	// peeked is closed when the read that onHangUp began has returned. It is nil if there is none.
	peeked chan struct{}

	mu     sync.Mutex
	writer *bufio.Writer // guarded by mu
}

// newFramedConn takes the reader that the HTTP exchange was read with, which may hold frames already.
func newFramedConn(conn net.Conn, reader *bufio.Reader) *framedConn {
	return &framedConn{conn: conn, reader: reader, writer: bufio.NewWriterSize(conn, 16<<10)}
}

func (f *framedConn) write(kind frameKind, payload []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	header := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload)))
	// Flush reports the errors of both writes.
	_, _ = f.writer.Write(header)
	_, _ = f.writer.Write(payload)
	return f.writer.Flush()
}

func (f *framedConn) writeJSON(kind frameKind, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return f.write(kind, payload)
}

// onHangUp calls notify if the connection fails before the next frame arrives.
func (f *framedConn) onHangUp(notify func()) {
	peeked := make(chan struct{})
	f.peeked = peeked
	go func() {
		defer close(peeked)
		if _, err := f.reader.Peek(1); err != nil {
			notify()
		}
	}()
}

// readHeader consumes nothing if it fails, so it may be repeated after a deadline.
func (f *framedConn) readHeader() (kind frameKind, size int, err error) {
	if f.peeked != nil {
		<-f.peeked
		f.peeked = nil
	}
	header, err := f.reader.Peek(frameHeaderSize)
	if err != nil {
		return 0, 0, err
	}
	kind, length := frameKind(header[0]), binary.BigEndian.Uint32(header[1:])
	if length > maxFrameSize {
		return 0, 0, fmt.Errorf("a frame of %d bytes", length)
	}
	_, err = f.reader.Discard(frameHeaderSize)
	return kind, int(length), err
}

func (f *framedConn) read() (frameKind, []byte, error) {
	kind, size, err := f.readHeader()
	if err != nil {
		return 0, nil, err
	}
	payload := make([]byte, size)
	_, err = io.ReadFull(f.reader, payload)
	return kind, payload, err
}

// readData reads from data frames. It fails with [ErrCallEnded] at a frameEnd.
func (f *framedConn) readData(p []byte) (int, error) {
	for f.unread == 0 {
		kind, size, err := f.readHeader()
		switch {
		case err != nil:
			return 0, err
		case kind == frameEnd:
			return 0, ErrCallEnded
		case kind != frameData:
			return 0, fmt.Errorf("a frame of kind %d among data", kind)
		}
		f.unread = size
	}
	n, err := f.reader.Read(p[:min(len(p), f.unread)])
	f.unread -= n
	return n, err
}

func (f *framedConn) writeData(p []byte) (written int, err error) {
	for written < len(p) {
		size := min(len(p)-written, maxFrameSize)
		if err := f.write(frameData, p[written:written+size]); err != nil {
			return written, err
		}
		written += size
	}
	return written, nil
}

// callConn is one call's use of a framedConn. After detach none of its methods
// touches the connection, which may be another sandbox's by then.
type callConn struct {
	frames *framedConn

	mu sync.Mutex
	// active counts the reads and writes in progress.
	active int
	// ended is set once frameEnd has been read.
	ended, failed, detached bool
}

func (c *callConn) Read(p []byte) (int, error)  { return c.transfer(c.frames.readData, p) }
func (c *callConn) Write(p []byte) (int, error) { return c.transfer(c.frames.writeData, p) }

func (c *callConn) transfer(do func([]byte) (int, error), p []byte) (int, error) {
	err := c.whileAttached(func() error {
		c.active++
		return nil
	})
	if err != nil {
		return 0, err
	}
	n, err := do(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.active--
	if errors.Is(err, ErrCallEnded) {
		c.ended = true
	} else if err != nil {
		c.failed = true
	}
	return n, err
}

// whileAttached runs do with c.mu held, unless c is detached.
func (c *callConn) whileAttached(do func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.detached {
		return net.ErrClosed
	}
	return do()
}

// detach ends the call's use of the connection. It reports whether the
// connection can carry another call, and whether the other side ended this one.
func (c *callConn) detach() (intact, ended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.detached = true
	return !c.failed && c.active == 0 && c.frames.unread == 0, c.ended
}

func (c *callConn) Close() error {
	return c.whileAttached(func() error {
		c.failed = true
		return closeNow(c.frames.conn)
	})
}

func (c *callConn) SetDeadline(t time.Time) error {
	return c.whileAttached(func() error { return c.frames.conn.SetDeadline(t) })
}

func (c *callConn) SetReadDeadline(t time.Time) error {
	return c.whileAttached(func() error { return c.frames.conn.SetReadDeadline(t) })
}

func (c *callConn) SetWriteDeadline(t time.Time) error {
	return c.whileAttached(func() error { return c.frames.conn.SetWriteDeadline(t) })
}

func (c *callConn) LocalAddr() net.Addr  { return c.frames.conn.LocalAddr() }
func (c *callConn) RemoteAddr() net.Addr { return c.frames.conn.RemoteAddr() }
