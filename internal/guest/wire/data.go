package wire

import (
	"errors"
	"io"
	"sync"
)

// DataReader reads [KindData] frames as one stream, up to a [KindEnd]. A
// stream that is cut short never reads as io.EOF.
type DataReader struct {
	conn  *Conn
	left  int
	ended bool
}

// DataReader returns a reader of the stream that comes next.
func (c *Conn) DataReader() *DataReader { return &DataReader{conn: c} }

// Ended reports whether the whole stream has been read.
func (r *DataReader) Ended() bool { return r.ended }

func (r *DataReader) Read(p []byte) (int, error) {
	if r.ended {
		return 0, io.EOF
	}
	if r.left == 0 {
		kind, size, err := r.conn.readHeader()
		if err != nil {
			return 0, err
		}
		if kind != KindData || size == 0 {
			if _, err := r.conn.readPayload(kind, size); err != nil {
				return 0, err
			}
			if kind != KindEnd {
				return 0, Malformed("a frame of kind %d and %d bytes among data", kind, size)
			}
			r.ended = true
			return 0, io.EOF
		}
		r.left = size
	}
	n, err := r.conn.r.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, unexpected(err)
}

// BulkSize is the most that a [DataWriter] puts in one frame. Each frame costs
// a guest a dozen system calls, most of them the Go runtime's.
const BulkSize = 1 << 20

type chunk [HeaderSize + BulkSize]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// Buffer returns [BulkSize] pooled bytes, which are the caller's until it calls release.
func Buffer() (buf []byte, release func()) {
	pooled := chunks.Get().(*chunk)
	return pooled[:BulkSize], func() { chunks.Put(pooled) }
}

// ReadBulk is [Conn.Read] of a frame that may be large. Its payload is the caller's until it calls release.
func (c *Conn) ReadBulk() (payload []byte, release func(), err error) {
	kind, size, err := c.readHeader()
	if err != nil {
		return nil, nil, err
	}
	if kind != KindData || size < ChunkSize || size > BulkSize {
		payload, err = c.readPayload(kind, size)
		return payload, func() {}, err
	}
	buf, release := Buffer()
	_, err = io.ReadFull(c.r, buf[:size])
	return buf[:size], release, unexpected(err)
}

// Whole fills each buffer before it returns, unless its reader fails or ends.
type Whole struct{ io.Reader }

func (r Whole) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = r.Reader.Read(p[n:])
		n += more
	}
	return n, err
}

// WriteTo copies the stream to w through a buffer large enough for bulk speed.
func (r *DataReader) WriteTo(w io.Writer) (int64, error) { return Copy(w, r) }

// Copy is io.Copy through a pooled buffer as large as a frame.
func Copy(w io.Writer, r io.Reader) (int64, error) {
	buf, release := Buffer()
	defer release()
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buf)
}

// DataWriter gathers bytes into [KindData] frames.
type DataWriter struct {
	conn *Conn
	buf  *chunk // nil while nothing is pending
	n    int
}

// DataWriter returns a writer of a new stream.
func (c *Conn) DataWriter() *DataWriter { return &DataWriter{conn: c} }

func (w *DataWriter) space() []byte {
	if w.buf == nil {
		w.buf = chunks.Get().(*chunk)
	}
	return w.buf[HeaderSize+w.n:]
}

func (w *DataWriter) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		n := copy(w.space(), p[written:])
		w.n += n
		if w.n == BulkSize {
			if err := w.Flush(); err != nil {
				return written, err
			}
		}
		written += n
	}
	return written, nil
}

// ReadFrom reads r straight into frames, and sends each when it is full or r ends.
// A frame for every small read would cost a guest several system calls each.
func (w *DataWriter) ReadFrom(r io.Reader) (total int64, err error) {
	for {
		n, readErr := r.Read(w.space())
		w.n += n
		total += int64(n)
		if readErr == nil && w.n < BulkSize {
			continue
		}
		if err := w.Flush(); err != nil {
			return total, err
		}
		if errors.Is(readErr, io.EOF) {
			return total, nil
		}
		if readErr != nil {
			return total, readErr
		}
	}
}

// Flush sends what is pending.
func (w *DataWriter) Flush() error {
	if w.buf == nil {
		return nil
	}
	buf, frame := w.buf, w.buf[:HeaderSize+w.n]
	w.buf, w.n = nil, 0
	defer chunks.Put(buf)
	if len(frame) == HeaderSize {
		return nil
	}
	PutHeader(frame, KindData)
	return w.conn.WriteFrames(frame)
}

// Close sends what is pending, and the end of the stream.
func (w *DataWriter) Close() error {
	if err := w.Flush(); err != nil {
		return err
	}
	return w.conn.Write(KindEnd, nil)
}

type outputPayload [OutputHeaderSize + ChunkSize]byte

var outputPayloads = sync.Pool{New: func() any { return new(outputPayload) }}

func newPayload(kind Kind, size int) []byte {
	if kind == KindOutput && size > ChunkSize/2 && size <= len(outputPayload{}) {
		return outputPayloads.Get().(*outputPayload)[:size]
	}
	return make([]byte, size)
}

// Recycle takes back the payload of a [KindOutput] frame, which must not be used again.
func Recycle(payload []byte) {
	if cap(payload) == len(outputPayload{}) {
		outputPayloads.Put((*outputPayload)(payload[:cap(payload)]))
	}
}
