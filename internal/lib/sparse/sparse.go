// Package sparse writes files in which long runs of zeros take no room.
package sparse

import (
	"bytes"
	"os"
)

// blockSize is how many bytes at a time are judged to be a hole or data.
const blockSize = 32 << 10

var zeros [blockSize]byte

// Writer fills a new, empty file from its start.
type Writer struct {
	File *os.File
	// Charge, if set, is asked before bytes that take room are written.
	Charge func(bytes int64) error

	offset int64
	inHole bool
}

func (w *Writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n, hole := leadingRun(rest)
		if !hole {
			if err := w.writeData(rest[:n]); err != nil {
				return len(p) - len(rest), err
			}
		}
		w.offset += int64(n)
		w.inHole = hole
		rest = rest[n:]
	}
	return len(p), nil
}

func (w *Writer) writeData(data []byte) error {
	if w.Charge != nil {
		if err := w.Charge(int64(len(data))); err != nil {
			return err
		}
	}
	_, err := w.File.WriteAt(data, w.offset)
	return err
}

// Skip leaves a hole of n bytes, and returns where it begins.
func (w *Writer) Skip(n int64) (start int64) {
	start = w.offset
	w.offset += n
	w.inHole = true
	return start
}

// Finish gives a file that ends in zeros its whole size. It does not close the file.
func (w *Writer) Finish() error {
	if !w.inHole {
		return nil
	}
	return w.File.Truncate(w.offset)
}

// leadingRun returns the length of p's first blocks that are all holes, or all data.
func leadingRun(p []byte) (n int, hole bool) {
	hole = isHole(p)
	for n < len(p) && isHole(p[n:]) == hole {
		n = min(n+blockSize, len(p))
	}
	return n, hole
}

// isHole judges p's first block, which may be short: a stream's zeros arrive in pieces of any size.
func isHole(p []byte) bool {
	n := min(len(p), blockSize)
	return bytes.Equal(p[:n], zeros[:n])
}
