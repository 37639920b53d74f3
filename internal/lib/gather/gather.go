// Package gather copies to a writer for which each write is costly, such as a request.
package gather

import (
	"errors"
	"io"
)

// bufferSize is the most that one write takes. Two such buffers are read ahead.
const bufferSize = 4 << 20

// Copy copies r to w, and reads on during each write. A write takes all that has been read, so it neither
// waits for more nor leaves much. If one fails, a read of r may still be in progress.
func Copy(w io.Writer, r io.Reader) error {
	// Each piece follows the last in its buffer, and has the capacity of that buffer's rest.
	pieces := make(chan []byte, 1024)
	written, failed := make(chan struct{}, 2), make(chan struct{})
	defer close(failed)
	var readErr error
	go func() {
		defer close(pieces)
		readErr = readAhead(r, pieces, written, failed)
	}()
	for piece := range pieces {
		for len(pieces) > 0 && len(piece) < cap(piece) {
			piece = piece[:len(piece)+len(<-pieces)]
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
		if len(piece) == cap(piece) {
			written <- struct{}{}
		}
	}
	if errors.Is(readErr, io.EOF) {
		return nil
	}
	return readErr
}

// readAhead fills two buffers in turn, and fills one again once it has been written.
func readAhead(r io.Reader, pieces chan<- []byte, written, failed <-chan struct{}) error {
	var buffers [2][]byte
	for turn := 0; ; turn = 1 - turn {
		if buffers[turn] == nil {
			buffers[turn] = make([]byte, bufferSize)
		} else {
			select {
			case <-written:
			case <-failed:
				return nil
			}
		}
		for room := buffers[turn]; len(room) > 0; {
			n, err := r.Read(room)
			if n > 0 {
				select {
				case pieces <- room[:n]:
				case <-failed:
					return nil
				}
			}
			if err != nil {
				return err
			}
			room = room[n:]
		}
	}
}
