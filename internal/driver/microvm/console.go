package microvm

import (
	"bytes"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	// consoleTailBytes is how much of a machine's output is kept.
	consoleTailBytes = 32 << 10
	// consoleInterval is the pause after each read, so that a flood costs the server little.
	consoleInterval = 20 * time.Millisecond
	// maxQuoteBytes bounds the text that is quoted from a console.
	maxQuoteBytes = 1000
	// maxLoggedBytes bounds what is logged of a dead machine's console. It holds a kernel's whole oops.
	maxLoggedBytes = 8 << 10
)

// console is the end of all that a guest's serial port and its monitor print.
// They write to a named pipe, which is bounded by nature, also with no server.
type console struct {
	pipe *os.File

	mu   sync.Mutex
	tail []byte
}

// create makes the pipe and returns the monitor's end. That end is open for
// reading too, so that the server's death does not break it.
func (c *console) create(path string) (*os.File, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, os.NewSyscallError("mkfifo", err)
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open the console", err)
	}
	if err := c.open(path); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (c *console) open(path string) (err error) {
	c.pipe, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	return err
}

// drain reads until the monitor has ended or close is called. It stops pausing once noDelay is closed.
func (c *console) drain(noDelay <-chan struct{}) {
	buf := make([]byte, 4<<10)
	for {
		n, err := c.pipe.Read(buf)
		if err != nil {
			return
		}
		c.mu.Lock()
		c.tail = append(c.tail[max(0, len(c.tail)+n-consoleTailBytes):], buf[:n]...)
		c.mu.Unlock()
		select {
		case <-noDelay:
		case <-time.After(consoleInterval):
		}
	}
}

func (c *console) close() { _ = c.pipe.Close() }

// lineAfter returns the rest of the last line that holds marker.
func (c *console) lineAfter(marker string) (rest string, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := bytes.LastIndex(c.tail, []byte(marker))
	if at < 0 {
		return "", false
	}
	line, _, _ := bytes.Cut(c.tail[at+len(marker):], []byte("\n"))
	return printable(line[:min(len(line), maxQuoteBytes)]), true
}

func (c *console) lastOutput(limit int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return printable(c.tail[max(0, len(c.tail)-limit):])
}

func printable(text []byte) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, string(text)))
}
