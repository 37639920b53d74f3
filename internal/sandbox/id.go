package sandbox

import (
	"crypto/rand"
	"strings"
)

// MinPrefix is the shortest start of a sandbox's id that stands for it: too long for a mistaken name to be one.
const MinPrefix = 6

// GoesBy reports whether ref is the sandbox's name, its id or a prefix of that.
func (s Sandbox) GoesBy(ref string) bool {
	return ref != "" && ref == s.Name || len(ref) >= MinPrefix && strings.HasPrefix(s.ID, ref)
}

// NewID returns prefix and 20 random characters of [a-z2-7]: 100 bits, so ids
// can't be guessed, in a form that fits a DNS label.
func NewID(prefix string) string {
	return prefix + strings.ToLower(rand.Text()[:20])
}
