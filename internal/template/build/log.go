package build

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// Past maxOutputLines or maxOutputBytes, the log leaves out what commands print.
	maxOutputLines = 100_000
	maxOutputBytes = 16 << 20
	// maxLineBytes is where a longer line is broken.
	maxLineBytes  = 4096
	flushInterval = 100 * time.Millisecond
)

// buildLog gathers a build's lines, and stores them in batches.
type buildLog struct {
	store      func(offset int, entries []sandbox.BuildLogEntry) error
	stop, done chan struct{}

	mu           sync.Mutex
	step         string                  // guarded by mu
	pending      []sandbox.BuildLogEntry // guarded by mu
	lines, bytes int                     // guarded by mu; of commands' output
}

func newBuildLog(store func(offset int, entries []sandbox.BuildLogEntry) error) *buildLog {
	l := &buildLog{store: store, step: sandbox.StepBase, stop: make(chan struct{}), done: make(chan struct{})}
	go l.flushUntilStopped()
	return l
}

func (l *buildLog) flushUntilStopped() {
	defer close(l.done)
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	stored, stopped := 0, false
	for !stopped {
		select {
		case <-ticker.C:
		case <-l.stop:
			stopped = true
		}
		l.mu.Lock()
		batch := l.pending
		l.mu.Unlock()
		// A batch that can't be stored waits for the next tick.
		if len(batch) > 0 && l.store(stored, batch) == nil {
			stored += len(batch)
			l.mu.Lock()
			l.pending = l.pending[len(batch):]
			l.mu.Unlock()
		}
	}
}

// close stores what is left.
func (l *buildLog) close() {
	close(l.stop)
	<-l.done
}

// setStep names the step that later lines belong to.
func (l *buildLog) setStep(step string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.step = step
}

func (l *buildLog) currentStep() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.step
}

func (l *buildLog) printf(level sandbox.LogLevel, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLocked(level, fmt.Sprintf(format, args...))
}

func (l *buildLog) addLocked(level sandbox.LogLevel, message string) {
	message = strings.ToValidUTF8(strings.ReplaceAll(message, "\x00", ""), "\uFFFD")
	l.pending = append(l.pending, sandbox.BuildLogEntry{At: time.Now(), Level: level, Step: l.step, Message: message})
}

func (l *buildLog) addOutput(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines >= maxOutputLines || l.bytes >= maxOutputBytes {
		return
	}
	l.addLocked(sandbox.LogInfo, string(line))
	l.lines++
	l.bytes += len(line)
	if l.lines >= maxOutputLines || l.bytes >= maxOutputBytes {
		l.addLocked(sandbox.LogWarn, "The log is full. The build goes on, without the output of its commands.")
	}
}

// lineWriter turns one stream of a command into lines of the log.
type lineWriter struct {
	log *buildLog
	// mask is nil if there is nothing to hide.
	mask    *strings.Replacer
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for _, b := range p {
		// A long line breaks between characters, unless it is not text.
		atBoundary := b&0xc0 != 0x80 || len(w.partial) >= maxLineBytes+3
		if b == '\n' {
			w.flush()
		} else if len(w.partial) >= maxLineBytes && atBoundary {
			w.breakLine()
		}
		if b != '\n' {
			w.partial = append(w.partial, b)
		}
	}
	return len(p), nil
}

// breakLine logs a long line so far, but for an end that may be the start of a secret.
func (w *lineWriter) breakLine() {
	var end []byte
	if w.mask != nil {
		w.hide()
		cut := max(len(w.partial)-maxPiece, 0)
		for spare := utf8.UTFMax; spare > 0 && cut > 0 && !utf8.RuneStart(w.partial[cut]); spare-- {
			cut--
		}
		w.partial, end = w.partial[:cut], bytes.Clone(w.partial[cut:])
	}
	w.flush()
	w.partial = append(w.partial, end...)
}

func (w *lineWriter) hide() {
	if w.mask != nil {
		w.partial = []byte(w.mask.Replace(string(w.partial)))
	}
}

// flush logs the line so far as a terminal would show it: a progress bar leaves its last state.
func (w *lineWriter) flush() {
	w.hide()
	line := bytes.TrimRight(w.partial, "\r")
	line = line[bytes.LastIndexByte(line, '\r')+1:]
	if len(line) > 0 {
		w.log.addOutput(line)
	}
	w.partial = w.partial[:0]
}
