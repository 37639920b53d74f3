package build

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/moby/patternmatcher"
	mode "github.com/tonistiigi/dchapes-mode"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// source is a file or directory to copy.
type source struct {
	// path is where it was found, and gives a file its name.
	path string
	node *fstree.Node
}

// copyOptions say how to copy.
type copyOptions struct {
	// dest is a directory if it ends in a slash or exists as one.
	dest string
	// owner and chmod replace the sources' own owner and permissions, if set.
	owner *owner
	chmod func(*fstree.Node) uint16
	// parents keeps each source's directories.
	parents bool
	exclude []string
}

// parseChmod reads an octal or a symbolic mode. It returns nil for none.
func parseChmod(text string) (func(*fstree.Node) uint16, error) {
	if text == "" {
		return nil, nil
	}
	if octal, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(*fstree.Node) uint16 { return uint16(octal) }, nil
	}
	symbolic, err := mode.Parse(text)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "%.40q is not a mode", text).WithHint("Write it like 755, or like u=rwX,go=rX.")
	}
	return func(node *fstree.Node) uint16 {
		changed := symbolic.Apply(node.Mode())
		perm := uint16(changed.Perm())
		for bit, flag := range map[uint16]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
			if changed&flag != 0 {
				perm |= bit
			}
		}
		return perm
	}, nil
}

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// findSources returns what a path or pattern names in tree. A pattern may match nothing.
func findSources(tree *fstree.Tree, pattern string) ([]source, error) {
	pattern = path.Clean("/" + pattern)
	names := []string{pattern}
	if hasWildcard(pattern) && tree.Lookup(pattern) == nil {
		var err error
		if names, err = glob(tree, pattern); err != nil {
			return nil, err
		}
	}
	var sources []source
	for _, name := range names {
		_, node, err := tree.Resolve(name)
		if err != nil {
			return nil, err
		}
		if node == nil && hasWildcard(pattern) {
			node = tree.Lookup(name) // a link to nothing
		}
		if node == nil {
			return nil, sandbox.Errorf(sandbox.CodeFileNotFound, "%.200q was not found", name).
				WithHint("A source is relative to the build context, and must not be left out by .dockerignore.")
		}
		sources = append(sources, source{name, node})
	}
	return sources, nil
}

func glob(tree *fstree.Tree, pattern string) ([]string, error) {
	matches, looked := []string{"/"}, 0
	for part := range strings.SplitSeq(pattern[1:], "/") {
		var next []string
		for _, dir := range matches {
			_, node, _ := tree.Resolve(dir)
			if node == nil {
				continue
			}
			for _, name := range node.Names() {
				ok, err := path.Match(part, name)
				// Links can lead a pattern through the same files without end.
				looked++
				if err != nil || looked > fstree.MaxEntries {
					return nil, sandbox.Errorf(sandbox.CodeInvalid, "the pattern %.200q is malformed, or matches too much", pattern)
				}
				if ok {
					next = append(next, path.Join(dir, name))
				}
			}
		}
		matches = next
	}
	return matches, nil
}

// planCopy returns the entries that copy sources into the stage, by Docker's
// rules: a directory gives its contents, which merge with what is there.
func (s *stage) planCopy(sources []source, options copyOptions) ([]entry, error) {
	excluded, err := patternmatcher.New(options.exclude)
	if err != nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "an exclude pattern is malformed: %v", err)
	}
	plan := copyPlan{stage: s, options: options, excluded: excluded, clones: map[*fstree.Node]*fstree.Node{}}
	dest := s.abs(options.dest)
	_, existing, _ := s.files.Resolve(dest)
	intoDir := strings.HasSuffix(options.dest, "/") || path.Base(options.dest) == "." || existing != nil && existing.Kind == fstree.Directory
	for _, from := range sources {
		to, isDir := dest, from.node.Kind == fstree.Directory
		switch {
		case options.parents:
			to = path.Join(dest, from.path)
		case !isDir && intoDir:
			to = path.Join(dest, path.Base(from.path))
		case !isDir && len(sources) > 1:
			return nil, sandbox.Errorf(sandbox.CodeInvalid, "with several sources, the destination %.200q must be a directory", options.dest).
				WithHint("End it with a slash.")
		}
		if err := plan.addSource(from, to); err != nil {
			return nil, err
		}
	}
	return plan.entries, nil
}

type copyPlan struct {
	stage    *stage
	options  copyOptions
	excluded *patternmatcher.PatternMatcher
	// clones keeps hard links together.
	clones  map[*fstree.Node]*fstree.Node
	entries []entry
	bytes   int64
}

func (p *copyPlan) addSource(from source, to string) error {
	dir := to
	if from.node.Kind != fstree.Directory {
		dir = path.Dir(to)
	}
	var dirOwner owner
	if p.options.owner != nil {
		dirOwner = *p.options.owner
	}
	parents, err := p.stage.missingDirs(dir, dirOwner)
	if err != nil {
		return err
	}
	p.entries = append(p.entries, parents...)
	if from.node.Kind != fstree.Directory {
		return p.addNode(path.Base(from.path), to, from.node)
	}
	for name, node := range from.node.Walk() {
		if err := p.addNode(name, path.Join(to, name), node); err != nil {
			return err
		}
	}
	return nil
}

func (p *copyPlan) addNode(name, to string, node *fstree.Node) error {
	if skip, _ := p.excluded.MatchesOrParentMatches(name); skip {
		return nil
	}
	p.bytes += node.Size
	if len(p.entries) >= fstree.MaxEntries || p.bytes > layerstore.MaxLayerBytes {
		return sandbox.Errorf(sandbox.CodeTooLarge, "a step can't copy more than %d files or %d GiB", fstree.MaxEntries, layerstore.MaxLayerBytes>>30)
	}
	if old := p.stage.files.Lookup(to); old != nil {
		_, target, _ := p.stage.files.Resolve(to)
		switch isDir := node.Kind == fstree.Directory; {
		case isDir && old.Kind == fstree.Symlink && target != nil && target.Kind == fstree.Directory:
			return nil // as /lib, which leads to /usr/lib, and must go on doing so
		case isDir != (old.Kind == fstree.Directory):
			return sandbox.Errorf(sandbox.CodeInvalid, "%.200q exists, and a file and a directory can't replace each other", to)
		}
	}
	clone := p.clones[node]
	if clone == nil {
		clone = new(*node)
		if p.options.owner != nil {
			clone.UID, clone.GID = p.options.owner.uid, p.options.owner.gid
		}
		if p.options.chmod != nil && node.Kind != fstree.Symlink {
			clone.Perm = p.options.chmod(node)
		}
		p.clones[node] = clone
	}
	p.entries = append(p.entries, entry{to, clone})
	return nil
}
