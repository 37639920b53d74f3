package build

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxSecrets     = 100
	maxSecretBytes = 500 << 10
	// A secret is masked in pieces of at most maxPiece bytes. Its lines of fewer than minPiece, such as a brace, tell nothing.
	minPiece, maxPiece = 4, 64
)

// secret is a value that no key of the cache depends on.
type secret []byte

func (secret) MarshalJSON() ([]byte, error) { return []byte("true"), nil }

func checkSecrets(secrets map[string][]byte) error {
	size := 0
	for id, value := range secrets {
		size += len(id) + len(value)
	}
	if len(secrets) > maxSecrets || size > maxSecretBytes {
		return sandbox.Errorf(sandbox.CodeTooLarge, "a build can have %d secrets, of %d KiB in all", maxSecrets, maxSecretBytes>>10)
	}
	return nil
}

// newMask returns what hides secrets in a line of output, or nil if there are none.
func newMask(secrets map[string][]byte) *strings.Replacer {
	var pieces []string
	for _, value := range secrets {
		lines := bytes.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' })
		for _, line := range lines {
			if line = bytes.TrimSpace(line); len(line) == 0 || len(line) < minPiece && len(lines) > 1 {
				continue
			}
			for count := (len(line) + maxPiece - 1) / maxPiece; count > 0; count-- {
				size := len(line) / count
				pieces, line = append(pieces, string(line[:size])), line[size:]
			}
		}
	}
	if len(pieces) == 0 {
		return nil
	}
	// Of two that begin alike, the longer must win.
	slices.SortFunc(pieces, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, piece := range pieces {
		pairs = append(pairs, piece, "***")
	}
	return strings.NewReplacer(pairs...)
}
