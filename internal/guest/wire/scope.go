package wire

import (
	"path"
	"slices"
	"strings"
)

// Scope picks files of the root file system. The zero Scope has them all.
type Scope struct {
	// Paths are clean and absolute. If there are any, the scope has only them and what is below them.
	Paths []string `json:"paths,omitempty"`
	// Exclude has patterns for [path.Match], each of which leaves out what it matches and all below that.
	// One that begins with a slash is matched against whole paths, and any other against their ends.
	Exclude []string `json:"exclude,omitempty"`
}

// Has reports whether a file is in the scope.
func (s Scope) Has(name string) bool {
	return (len(s.Paths) == 0 || slices.ContainsFunc(s.Paths, func(dir string) bool { return Within(name, dir) })) && !s.excludes(name)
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

func (s Scope) excludes(name string) bool {
	if len(s.Exclude) == 0 {
		return false
	}
	parts := strings.Split(name, "/")
	return slices.ContainsFunc(s.Exclude, func(pattern string) bool {
		// An absolute pattern's first part is empty, as only a path's first is.
		wanted := strings.Split(pattern, "/")
		for start := 0; start+len(wanted) <= len(parts); start++ {
			if (start > 0 || wanted[0] == "") && slices.EqualFunc(wanted, parts[start:start+len(wanted)], matches) {
				return true
			}
		}
		return false
	})
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // A malformed pattern matches nothing.
	return matched
}
