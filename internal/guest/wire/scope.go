package wire

import (
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/lib/exclude"
)

// Scope picks files of the root file system. The zero Scope has them all.
type Scope struct {
	// Paths are clean and absolute. If there are any, the scope has only them and what is below them.
	Paths []string `json:"paths,omitempty"`
	// Exclude has patterns for [exclude.Matches].
	Exclude []string `json:"exclude,omitempty"`
}

// Has reports whether a file is in the scope.
func (s Scope) Has(name string) bool {
	return (len(s.Paths) == 0 || slices.ContainsFunc(s.Paths, func(dir string) bool { return Within(name, dir) })) && !exclude.Matches(s.Exclude, name)
}

// Reaches reports whether a file is in the scope, or on the way to it.
func (s Scope) Reaches(name string) bool {
	return s.Has(name) || slices.ContainsFunc(s.Paths, func(below string) bool { return Within(below, name) })
}

// Within reports whether name is dir or is below it.
func Within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
