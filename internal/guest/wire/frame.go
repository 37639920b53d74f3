// Package wire is the protocol between the host and a sandbox's agent. It
// imports nothing of brig's, so that the agent stays small.
//
// A connection carries one call at a time. A call is a [KindRequest] frame, the
// frames that its [Op] describes, and at any point instead of the agent's next
// frame a [KindError], which ends it. Snapshots hold old agents, so the host
// must speak every [Version] for ever: ops and JSON fields may be added, and
// an agent answers an op that it lacks with [CodeUnsupported].
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
)

// Version is the protocol's version. It changes when an op changes its meaning.
const Version = 1

// Port is the agent's TCP port.
const Port = 49982

const (
	// MaxFrame bounds the payload of every frame.
	MaxFrame = 4 << 20
	// ChunkSize is the most that a sender puts in one frame of output.
	ChunkSize = 256 << 10
	// HeaderSize is the length of a frame's header: its kind, then the length
	// of its payload in four big-endian bytes.
	HeaderSize = 5
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	// KindRequest holds a [Request].
	KindRequest Kind = iota + 1
	// KindReply holds an op's result as JSON.
	KindReply
	// KindError holds an [Error].
	KindError
	// KindData holds bulk bytes.
	KindData
	// KindEnd ends its sender's part of a stream.
	KindEnd
	// KindOutput holds a [Stream] in one byte, a log offset in eight, and output.
	KindOutput
	// KindAck holds, in eight bytes, the log offset that a reader has consumed.
	KindAck
)

// ErrMalformed is wrapped by the errors that a peer causes by breaking the protocol.
var ErrMalformed = errors.New("malformed message")

// Malformed returns an error that wraps [ErrMalformed].
func Malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Conn reads and writes frames. One goroutine may read while others write.
type Conn struct {
	// Allocating, if set, is called before a payload of size bytes is read into memory. Its error fails the read.
	Allocating func(size int) error

	r *bufio.Reader

	mu sync.Mutex // serializes writes to w
	w  io.Writer
}

// NewConn returns a Conn on rw.
func NewConn(rw io.ReadWriter) *Conn { return &Conn{r: bufio.NewReader(rw), w: rw} }

// Buffered reports whether bytes have arrived that have not been read.
func (c *Conn) Buffered() bool { return c.r.Buffered() > 0 }

// Await blocks until a byte can be read, and consumes nothing.
func (c *Conn) Await() error {
	_, err := c.r.Peek(1)
	return err
}

// readHeader consumes nothing if it fails, so it may be retried after a
// deadline. It never returns io.EOF: only a frame ends a stream.
func (c *Conn) readHeader() (Kind, int, error) {
	header, err := c.r.Peek(HeaderSize)
	if err != nil {
		return 0, 0, unexpected(err)
	}
	kind, size := Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if size > MaxFrame {
		return 0, 0, Malformed("a frame of %d bytes", size)
	}
	_, err = c.r.Discard(HeaderSize)
	return kind, int(size), err
}

func (c *Conn) readPayload(kind Kind, size int) ([]byte, error) {
	if c.Allocating != nil {
		if err := c.Allocating(size); err != nil {
			return nil, err
		}
	}
	payload := newPayload(kind, size)
	if _, err := io.ReadFull(c.r, payload); err != nil {
		return nil, unexpected(err)
	}
	if kind != KindError {
		return payload, nil
	}
	failure := new(Error)
	if err := Decode(payload, failure); err != nil {
		return nil, err
	}
	return nil, failure
}

// Read returns the next frame. A [KindError] frame is returned as an [*Error].
func (c *Conn) Read() (Kind, []byte, error) {
	kind, size, err := c.readHeader()
	if err != nil {
		return 0, nil, err
	}
	payload, err := c.readPayload(kind, size)
	return kind, payload, err
}

// ReadJSON decodes the next frame, which must be of kind want, into v. A nil v discards it.
func (c *Conn) ReadJSON(want Kind, v any) error {
	kind, payload, err := c.Read()
	switch {
	case err != nil:
		return err
	case kind != want:
		return Malformed("a frame of kind %d in place of %d", kind, want)
	case v == nil:
		return nil
	}
	return Decode(payload, v)
}

// Decode parses the JSON payload of a frame.
func Decode(payload []byte, v any) error {
	if err := json.Unmarshal(payload, v); err != nil {
		return Malformed("%.200s", err)
	}
	return nil
}

// AppendFrame appends to buf one frame, whose payload is parts joined.
func AppendFrame(buf []byte, kind Kind, parts ...[]byte) []byte {
	start := len(buf)
	buf = append(buf, make([]byte, HeaderSize)...)
	for _, part := range parts {
		buf = append(buf, part...)
	}
	PutHeader(buf[start:], kind)
	return buf
}

// PutHeader writes the header of a frame, at its start.
func PutHeader(frame []byte, kind Kind) {
	frame[0] = byte(kind)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-HeaderSize))
}

// WriteFrames sends frames made by [AppendFrame] in one write.
func (c *Conn) WriteFrames(frames []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.w.Write(frames)
	return err
}

// Write sends one frame.
func (c *Conn) Write(kind Kind, payload []byte) error {
	return c.WriteAfter(make([]byte, 0, HeaderSize+min(len(payload), maxCopied)), kind, payload)
}

// maxCopied is the largest payload for which a copy costs less than a second write.
const maxCopied = 64 << 10

// WriteAfter sends frames made by [AppendFrame], and then one more.
func (c *Conn) WriteAfter(frames []byte, kind Kind, payload []byte) error {
	if len(payload) <= maxCopied {
		return c.WriteFrames(AppendFrame(frames, kind, payload))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	parts := net.Buffers{binary.BigEndian.AppendUint32(append(frames, byte(kind)), uint32(len(payload))), payload}
	_, err := parts.WriteTo(c.w)
	return err
}

// WriteJSON sends v as one frame. It fails with an [*Error] if v does not fit.
func (c *Conn) WriteJSON(kind Kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if len(payload) > MaxFrame {
		return Errorf(CodeTooLarge, "a message of %d bytes is over the limit of %d", len(payload), MaxFrame)
	}
	return c.Write(kind, payload)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
