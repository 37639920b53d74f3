package client

import (
	"bytes"
	"errors"
	"io"
	"math"
	"sync"
)

// rereader returns a reader of the rest of r that leaves r where it is, or nil if there can be none.
func rereader(r io.Reader) io.Reader {
	source, ok := r.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil
	}
	position, err := source.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return io.NewSectionReader(source, position, math.MaxInt64-position)
}

// uploadBody marks its source's failures, and keeps the transport from closing it.
type uploadBody struct{ source io.Reader }

// sourceError is a failure of the caller's reader, as opposed to the connection.
type sourceError struct{ error }

func newUploadBody(r io.Reader) io.Reader {
	if again := rereader(r); again != nil {
		r = again
	}
	return uploadBody{r}
}

func (b uploadBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = &sourceError{err}
	}
	return n, err
}

// WriteTo makes the transport send a few large pieces, where it would send many of 32 KiB.
func (b uploadBody) WriteTo(w io.Writer) (int64, error) {
	buf := uploadBuffers.Get().(*[uploadBufferSize]byte)
	defer uploadBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{b}, buf[:])
}

const uploadBufferSize = 512 << 10

var uploadBuffers = sync.Pool{New: func() any { return new([uploadBufferSize]byte) }}

// lentBytes is a caller's buffer, which the transport may still be reading after a refusal.
type lentBytes struct {
	mu   sync.Mutex
	data []byte
}

func (l *lentBytes) ReadAt(p []byte, offset int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.NewReader(l.data).ReadAt(p, offset)
}

// takeBack makes later reads find nothing.
func (l *lentBytes) takeBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = nil
}
