package layer

import (
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// Files looks up clean, absolute paths, and follows no link.
type Files interface {
	// Lookup returns nil if there is no such file.
	Lookup(name string) (*fstree.Node, error)
	// Names returns nothing if dir is no directory.
	Names(dir string) ([]string, error)
}

// Template is what an untouched sandbox has. It is not safe for concurrent use.
type Template struct {
	Files
	io.Closer
	// Hidden has the paths that no scan shows, such as those of mounts. They are not deleted for that.
	Hidden []string
}

// Workdir returns where commands start under config: its workdir, or else its user's home.
func (t *Template) Workdir(config sandbox.ImageConfig) string {
	const maxBytes = 16 << 20
	name, _, _ := strings.Cut(cmp.Or(config.User, "root"), ":")
	if file, _ := t.Lookup("/etc/passwd"); file != nil && config.Workdir == "" {
		accounts, _ := file.ReadAll(maxBytes) // An image need not have any.
		for line := range strings.Lines(string(accounts)) {
			if fields := strings.Split(line, ":"); len(fields) > 5 && (fields[0] == name || fields[2] == name) {
				return fields[5]
			}
		}
	}
	return config.Workdir
}

// Changes returns how a sandbox's files in scope differ from the template's, sorted by path. It looks
// only at the files that the sandbox has changed, unless its agent is too old for that.
func (t *Template) Changes(ctx context.Context, client *agent.Client, scope Scope) ([]Change, error) {
	var upper Listing
	err := client.ScanChanges(ctx, scope, upper.add)
	if sandbox.CodeOf(err) == sandbox.CodeUnsupported {
		upper = Listing{{Path: "/", Mode: wire.ModeRemoved}}
		err = client.Scan(ctx, upper.add)
	}
	if err != nil {
		return nil, err
	}
	return t.compare(ctx, upper, scope)
}

// compare takes the entries of [agent.Client.ScanChanges].
func (t *Template) compare(ctx context.Context, upper Listing, scope Scope) ([]Change, error) {
	c := &covered{template: t, scope: scope, walked: map[string]bool{}}
	var after Listing
	for _, entry := range upper {
		// Only a directory lets the template's files below it show.
		if err := c.add(ctx, entry.Path, !entry.Mode.IsDir()); err != nil {
			return nil, err
		}
		if entry.Mode != wire.ModeRemoved {
			after = append(after, entry)
		}
	}
	return slices.DeleteFunc(Diff(c.entries, after), func(c Change) bool { return c.Path == "/" || !scope.Has(c.Path) }), nil
}

// covered collects the template's files that the upper layer replaces or removes.
type covered struct {
	template *Template
	scope    Scope
	entries  Listing
	// walked bounds the work that a guest can cause by repeating itself.
	walked map[string]bool
}

func (c *covered) add(ctx context.Context, name string, below bool) error {
	if c.walked[name] || withinAny(name, c.template.Hidden) || !c.scope.Reaches(name) {
		return nil
	}
	node, err := c.template.Lookup(name)
	if node == nil || err != nil {
		return err
	}
	// A root keeps one time for each file.
	at := node.ModTime.Unix()*1e9 + int64(node.ModTime.Nanosecond())
	c.entries = append(c.entries, Entry{
		Path: name, LinkTarget: node.Target, Mode: node.Mode(), UID: node.UID, GID: node.GID, Size: node.Size, ModTime: at, ChangeTime: at,
	})
	if !below || node.Kind != fstree.Directory {
		return context.Cause(ctx)
	}
	c.walked[name] = true
	names, err := c.template.Names(name)
	for _, child := range names {
		if err := c.add(ctx, path.Join(name, child), true); err != nil {
			return err
		}
	}
	return err
}
