package transcript

import (
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

func TestOutputIsExactUpToTheLimit(t *testing.T) {
	for _, c := range []struct {
		name, written, text, exact string
		truncated                  bool
	}{
		{name: "exactly the limit", written: "abcd", text: "abcd", exact: "abcd"},
		{name: "past the limit", written: "abcde", text: "abcd", exact: "abcd", truncated: true},
		{name: "cut inside a character", written: "a😀", text: "a", exact: "a", truncated: true},
		{name: "ends inside a character", written: "a\xf0\x9f", text: "a\uFFFD", exact: "a\xf0\x9f"},
		{name: "cut after bytes", written: "abc\xffe", text: "abc\uFFFD", exact: "abc\xff", truncated: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			record := New(v1.Command{}, 4)
			for _, b := range []byte(c.written) {
				record.Add(v1.CommandEvent{Type: v1.EventStdout, Base64: []byte{b}})
			}
			got := record.Result()
			if got.Stdout != c.text || string(got.StdoutBytes()) != c.exact || got.Truncated != c.truncated || got.StdoutSize != int64(len(c.written)) {
				t.Errorf("got %+v", got)
			}
		})
	}
}
