// Package layer finds the files that changed in a sandbox, and exports them as an
// OCI layer or a patch. It works through the agent, so it is the same on every runtime.
package layer

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// Entry is the metadata of one file.
type Entry = agent.ScanEntry

// Listing is some files of a root file system.
type Listing []Entry

// Scope picks the files to compare.
type Scope = wire.Scope

// Scan lists all of a sandbox's root file system.
func Scan(ctx context.Context, client *agent.Client) (listing Listing, err error) {
	err = client.Scan(ctx, listing.add)
	return listing, err
}

func (l *Listing) add(entry Entry) error {
	*l = append(*l, entry)
	return nil
}

// Kind is what happened to a file.
type Kind string

// The kinds of change.
const (
	Added    Kind = "added"
	Modified Kind = "modified"
	Deleted  Kind = "deleted"
)

// Change is one file that differs between two listings.
type Change struct {
	Path string
	Kind Kind
	// Before is zero for an added file, and After for a deleted one.
	Before, After Entry
}

// Diff returns every file that differs, sorted by path. A directory counts as
// modified when its times have changed, as they do when it gains or loses an entry.
func Diff(before, after Listing) []Change {
	gone := make(map[string]*Entry, len(before))
	for i := range before {
		gone[before[i].Path] = &before[i]
	}
	var changes []Change
	for _, entry := range after {
		switch old := gone[entry.Path]; {
		case old == nil:
			changes = append(changes, Change{Path: entry.Path, Kind: Added, After: entry})
		case differ(*old, entry):
			changes = append(changes, Change{Path: entry.Path, Kind: Modified, Before: *old, After: entry})
		}
		delete(gone, entry.Path)
	}
	for name, old := range gone {
		changes = append(changes, Change{Path: name, Kind: Deleted, Before: *old})
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}

// differ leaves out inode numbers and link counts, which an overlay changes by itself.
func differ(a, b Entry) bool {
	return a.Mode != b.Mode || a.UID != b.UID || a.GID != b.GID || a.LinkTarget != b.LinkTarget ||
		a.ModTime != b.ModTime || a.ChangeTime != b.ChangeTime || a.Mode.IsRegular() && a.Size != b.Size
}

// Between returns how a sandbox's files differ between two states, given how each differs from one template.
func Between(first, second []Change) []Change {
	before, after := map[string]Entry{}, map[string]Entry{}
	for _, c := range slices.Concat(first, second) {
		before[c.Path], after[c.Path] = c.Before, c.Before
	}
	for _, c := range first {
		before[c.Path] = c.After
	}
	for _, c := range second {
		after[c.Path] = c.After
	}
	present := func(entries map[string]Entry) Listing {
		return slices.DeleteFunc(slices.Collect(maps.Values(entries)), func(e Entry) bool { return e.Path == "" })
	}
	return Diff(present(before), present(after))
}

// Without returns changes less those at and below the given paths.
func Without(changes []Change, paths ...string) []Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return withinAny(c.Path, paths) })
}

func withinAny(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return wire.Within(name, dir) })
}
