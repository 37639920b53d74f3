// Package transcript gathers a command's events into one bounded result.
package transcript

import (
	"cmp"
	"strings"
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

// Result returns what has been recorded. Call it after the exit event has been added.
func (t *Transcript) Result() *v1.ExecResult {
	result := &v1.ExecResult{
		Exit: t.exit, CommandID: t.command.ID, Generation: t.command.OutputEnd.Generation,
		StdoutSize: t.stdout.size, StderrSize: t.stderr.size, DroppedBytes: t.dropped,
		Truncated: t.stdout.cut() || t.stderr.cut() || t.dropped > 0,
	}
	result.Stdout, result.StdoutBase64 = t.stdout.encode()
	result.Stderr, result.StderrBase64 = t.stderr.encode()
	return result
}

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

// encode returns what h holds as text, and also as bytes unless the text is exact.
func (h *head) encode() (string, []byte) {
	if utf8.Valid(h.data) {
		return string(h.data), nil
	}
	// Text stays text when the cut falls inside a character.
	for end := len(h.data) - 1; h.cut() && end >= max(0, len(h.data)-utf8.UTFMax+1); end-- {
		if !utf8.FullRune(h.data[end:]) && utf8.Valid(h.data[:end]) {
			return string(h.data[:end]), nil
		}
	}
	return strings.ToValidUTF8(string(h.data), "\uFFFD"), h.data
}
