// Package transcript gathers a command's events into one bounded result.
package transcript

import (
	"bytes"
	"cmp"
	"unicode/utf8"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Transcript keeps the beginning of each of a command's streams.
type Transcript struct {
	command        v1.Command
	exit           v1.Exit
	dropped        int64
	stdout, stderr head
}

// New returns a transcript that keeps limit bytes of each stream, or the API's default for zero.
func New(command v1.Command, limit int) *Transcript {
	limit = cmp.Or(limit, v1.DefaultMaxOutputBytes)
	return &Transcript{command: command, stdout: head{limit: limit}, stderr: head{limit: limit}}
}

// Add records event.
func (t *Transcript) Add(event v1.CommandEvent) {
	switch event.Type {
	case v1.EventStdout, v1.EventTerminal:
		t.stdout.add(event.Bytes())
	case v1.EventStderr:
		t.stderr.add(event.Bytes())
	case v1.EventDropped:
		t.dropped += event.DroppedBytes
	case v1.EventExit:
		t.exit = *event.Exit
	}
}

// Size returns how many bytes of output are kept.
func (t *Transcript) Size() int { return len(t.stdout.data) + len(t.stderr.data) }

// Result returns what has been recorded. Call it after the exit event has been added.
func (t *Transcript) Result() *v1.ExecResult {
	result := t.summary()
	stdout, exact := t.stdout.split()
	result.Stdout, result.StdoutBase64 = asText(stdout), exact
	stderr, exact := t.stderr.split()
	result.Stderr, result.StderrBase64 = asText(stderr), exact
	return result
}

// summary is the result without the output.
func (t *Transcript) summary() *v1.ExecResult {
	return &v1.ExecResult{
		Exit: t.exit, CommandID: t.command.ID, Generation: t.command.OutputEnd.Generation,
		StdoutSize: t.stdout.size, StderrSize: t.stderr.size, DroppedBytes: t.dropped,
		Truncated: t.stdout.cut() || t.stderr.cut() || t.dropped > 0,
	}
}

func asText(data []byte) string { return string(bytes.ToValidUTF8(data, []byte("\uFFFD"))) }

// head keeps the beginning of a stream, and counts the rest.
type head struct {
	limit int
	data  []byte
	size  int64
}

func (h *head) add(data []byte) {
	h.size += int64(len(data))
	h.data = append(h.data, data[:min(len(data), h.limit-len(h.data))]...)
}

func (h *head) cut() bool { return h.size > int64(len(h.data)) }

// split returns the bytes that h's text is made from, and all its bytes unless that text is exact.
func (h *head) split() (text, exact []byte) {
	if utf8.Valid(h.data) {
		return h.data, nil
	}
	// Text stays text when the cut falls inside a character.
	for end := len(h.data) - 1; h.cut() && end >= max(0, len(h.data)-utf8.UTFMax+1); end-- {
		if !utf8.FullRune(h.data[end:]) && utf8.Valid(h.data[:end]) {
			return h.data[:end], nil
		}
	}
	return h.data, h.data
}
