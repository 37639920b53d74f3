package transcript

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"testing"

	"encoding/json"

	"pgregory.net/rapid"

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

func TestTheStreamedResultIsTheResult(t *testing.T) {
	runs := rapid.Custom(func(t *rapid.T) []byte {
		unit := rapid.SampledFrom([]string{"a", "\x00", `"\`, "<", "é", "😀", "\u2028", "\uFFFD", "\xff", "\xf0\x9f"}).Draw(t, "unit")
		return bytes.Repeat([]byte(unit), rapid.SampledFrom([]int{1, 3, pieceSize - 1, pieceSize + 1}).Draw(t, "count"))
	})
	rapid.Check(t, func(t *rapid.T) {
		record := New(v1.Command{ID: "c"}, rapid.IntRange(1, 8*pieceSize).Draw(t, "limit"))
		for _, stream := range []string{v1.EventStdout, v1.EventStderr} {
			record.Add(v1.CommandEvent{Type: stream, Base64: slices.Concat(rapid.SliceOfN(runs, 0, 4).Draw(t, stream)...)})
		}
		var written bytes.Buffer
		var got v1.ExecResult
		if err := cmp.Or(record.WriteJSON(&written), json.Unmarshal(written.Bytes(), &got)); err != nil || !reflect.DeepEqual(&got, record.Result()) {
			t.Fatalf("%v: got %.200s", err, &written)
		}
	})
}
