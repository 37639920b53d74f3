package mcp

import (
	"fmt"
	"strings"
)

// maxText is how much of one stream or file a result holds: some thousands of tokens.
const maxText = 16 << 10

// excerpt keeps the beginning and the end of what is written to it. The end of
// a long output is where its errors are.
type excerpt struct {
	head, tail []byte
	size       int
}

func (e *excerpt) Write(p []byte) (int, error) {
	const half = maxText / 2
	e.size += len(p)
	first := min(len(p), half-len(e.head))
	e.head = append(e.head, p[:first]...)
	e.tail = append(e.tail, p[first:]...)
	e.tail = e.tail[max(len(e.tail)-half, 0):]
	return len(p), nil
}

func (e *excerpt) String() string {
	var gap string
	if cut := e.size - len(e.head) - len(e.tail); cut > 0 {
		gap = fmt.Sprintf("\n[cut: %d of %d bytes are left out here]\n", cut, e.size)
	}
	return strings.ToValidUTF8(string(e.head)+gap+string(e.tail), "\uFFFD")
}

// section returns the excerpt under a heading, or nothing if it is empty.
func (e *excerpt) section(heading string) string {
	if e.size == 0 {
		return ""
	}
	return "\n--- " + heading + " ---\n" + e.String()
}
