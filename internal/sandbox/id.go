package sandbox

import (
	"crypto/rand"
	"strings"
)

// NewID returns prefix and 20 random characters of [a-z2-7]: 100 bits, so ids
// can't be guessed, in a form that fits a DNS label.
func NewID(prefix string) string {
	return prefix + strings.ToLower(rand.Text()[:20])
}
