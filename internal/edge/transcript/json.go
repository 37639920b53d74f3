package transcript

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// pieceSize is how much output is encoded at a time. Escapes make it up to six times longer.
const pieceSize = 4 << 10

// WriteJSON writes [Transcript.Result] without ever holding its encoding in memory.
func (t *Transcript) WriteJSON(w io.Writer) error {
	// The outer fields hide the summary's.
	summary, err := json.Marshal(struct {
		*v1.ExecResult
		Stdout string `json:"stdout,omitempty"`
		Stderr string `json:"stderr,omitempty"`
	}{ExecResult: t.summary()})
	if err != nil {
		return err
	}
	// A bufio.Writer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, 2*pieceSize)
	_, _ = out.Write(bytes.TrimSuffix(summary, []byte("}")))
	t.stdout.writeFields(out, "stdout")
	t.stderr.writeFields(out, "stderr")
	_, _ = out.WriteString("}\n")
	return out.Flush()
}

// writeFields leaves errors to out.
func (h *head) writeFields(out *bufio.Writer, name string) {
	text, exact := h.split()
	fmt.Fprintf(out, `,%q:"`, name)
	var piece bytes.Buffer
	encoder := json.NewEncoder(&piece)
	encoder.SetEscapeHTML(false)
	for len(text) > 0 {
		n := pieceLength(text)
		piece.Reset()
		_ = encoder.Encode(asText(text[:n])) // A string always encodes.
		if _, err := out.Write(piece.Bytes()[len(`"`) : piece.Len()-len("\"\n")]); err != nil {
			return
		}
		text = text[n:]
	}
	_ = out.WriteByte('"')
	if exact != nil {
		fmt.Fprintf(out, `,"%s_base64":"`, name)
		encoded := base64.NewEncoder(base64.StdEncoding, out)
		_, _ = encoded.Write(exact)
		_ = encoded.Close()
		_ = out.WriteByte('"')
	}
}

// pieceLength cuts text after about pieceSize bytes: between characters, and not inside a run of bytes that are none.
func pieceLength(text []byte) (n int) {
	for n < len(text) {
		r, size := utf8.DecodeRune(text[n:])
		if n >= pieceSize && (r != utf8.RuneError || size > 1) {
			break
		}
		n += size
	}
	return n
}
