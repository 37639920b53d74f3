// Package exclude matches the patterns that leave files out of a diff or a copy.
package exclude

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Check refuses a malformed pattern.
func Check(patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return fmt.Errorf("%.200q is not a pattern", pattern)
		}
	}
	return nil
}

// Matches reports whether a pattern for [path.Match] matches name, which begins with a slash, or one of its parents.
// One that begins with a slash is matched against whole paths, and any other against their ends.
func Matches(patterns []string, name string) bool {
	if len(patterns) == 0 {
		return false
	}
	parts := strings.Split(name, "/")
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// An absolute pattern's first part is empty, as only a path's first is.
		wanted := strings.Split(pattern, "/")
		for start := 0; start+len(wanted) <= len(parts); start++ {
			if (start > 0 || wanted[0] == "") && slices.EqualFunc(wanted, parts[start:start+len(wanted)], matchesPart) {
				return true
			}
		}
		return false
	})
}

func matchesPart(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // A malformed pattern matches nothing.
	return matched
}
