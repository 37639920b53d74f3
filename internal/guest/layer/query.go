package layer

import (
	"path"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxQueryTerms bounds the paths of a query, and its patterns.
const maxQueryTerms = 100

// Query asks how two states of a sandbox's files differ.
type Query struct {
	// From is nil for the template. The other state is Sandbox, which runs, or else Snapshot.
	From     *sandbox.Snapshot
	Sandbox  *sandbox.Sandbox
	Snapshot *sandbox.Snapshot
	Filter
}

// Image returns the image of the later state.
func (q Query) Image() string {
	if q.Sandbox != nil {
		return q.Sandbox.Image
	}
	return q.Snapshot.Image
}

// Root returns the digest of the root that the later state runs on, or "" if that is a new one.
func (q Query) Root() string {
	switch {
	case q.Sandbox != nil:
		return q.Sandbox.Root()
	case q.Snapshot.HasLayer():
		return ""
	default:
		return q.Snapshot.Root
	}
}

// Filter is a [Scope] as a user gives it: a path may be relative to the template's workdir.
type Filter struct {
	Paths, Exclude []string
	// Dir, if it is set, is what a patch's names are relative to. Only what is below it is compared.
	Dir string
}

// Check refuses a filter that is malformed or too large.
func (f Filter) Check() error {
	if max(len(f.Paths), len(f.Exclude)) > maxQueryTerms {
		return sandbox.Errorf(sandbox.CodeTooLarge, "a diff takes at most %d paths and %d exclusions", maxQueryTerms, maxQueryTerms)
	}
	for _, term := range slices.Concat(f.Paths, f.Exclude, []string{f.Dir + "."}) {
		if term == "" || len(term) > wire.MaxPath || strings.ContainsRune(term, 0) {
			return sandbox.Errorf(sandbox.CodeInvalid, "%.200q is not a path", term)
		}
	}
	for _, pattern := range f.Exclude {
		if _, err := path.Match(pattern, ""); err != nil {
			return sandbox.Errorf(sandbox.CodeInvalid, "%.200q is not a pattern", pattern).WithHint(`Use *, ? and [a-z], and \ before any of them that is meant as it is.`)
		}
	}
	return nil
}

// Resolve returns the scope that f means, and the directory that a patch's names are relative to.
func (f Filter) Resolve(workdir string) (scope Scope, dir string, err error) {
	absolute := func(name string) string {
		if path.IsAbs(name) {
			return path.Clean(name)
		}
		return path.Join("/", workdir, name)
	}
	if dir = "/"; f.Dir != "" {
		dir = absolute(f.Dir)
		workdir = dir
	}
	for _, name := range f.Paths {
		if name = absolute(name); !wire.Within(name, dir) {
			return scope, "", sandbox.Errorf(sandbox.CodeInvalid, "%.200q is not in %.200q", name, dir)
		}
		scope.Paths = append(scope.Paths, name)
	}
	if len(scope.Paths) == 0 && dir != "/" {
		scope.Paths = []string{dir}
	}
	for _, pattern := range f.Exclude {
		scope.Exclude = append(scope.Exclude, path.Clean(pattern))
	}
	return scope, dir, nil
}
