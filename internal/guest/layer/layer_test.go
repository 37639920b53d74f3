package layer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/tartest"
)

func TestDiff(t *testing.T) {
	before := Listing{
		{Path: "/d", Mode: fs.ModeDir, Size: 40}, {Path: "/d/gone"}, {Path: "/d/same", Inode: 1, Links: 2}, {Path: "/d/touched"},
		{Path: "/vol", Mode: fs.ModeDir}, {Path: "/vol/hidden"}, {Path: "/volume"},
	}
	after := Listing{{Path: "/a"}, {Path: "/d", Mode: fs.ModeDir, Size: 4096}, {Path: "/d/same", Inode: 9, Links: 1}, {Path: "/d/touched", ChangeTime: 1}}
	var got string
	for _, change := range Without(Diff(before, after), "/vol/") {
		got += fmt.Sprintf("%s %s; ", change.Kind, change.Path)
	}
	if want := "added /a; deleted /d/gone; modified /d/touched; deleted /volume; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAGuestSendsOnlyWhatWasAsked(t *testing.T) {
	for names, ok := range map[[2]string]bool{{"a", "c"}: true, {"a", "a"}: false, {"a", ".wh.b"}: false, {"a", "../c"}: false} {
		packed := tartest.Tar(tartest.File(names[0], "1"), tartest.File(names[1], "2"))
		if err := copyPacked(tar.NewWriter(io.Discard), tar.NewReader(bytes.NewReader(packed)), []string{"/a", "/b", "/c"}, 1<<20); (err == nil) != ok {
			t.Errorf("%v: got %v", names, err)
		}
	}
}

func summary(changes []Change) (text string) {
	for _, change := range changes {
		text += fmt.Sprintf("%s %s; ", change.Kind, change.Path)
	}
	return text
}

// countedFiles is a tree that counts what is looked up in it.
type countedFiles struct {
	tree    *fstree.Tree
	lookups int
}

func (f *countedFiles) Lookup(name string) (*fstree.Node, error) {
	f.lookups++
	return f.tree.Lookup(name), nil
}

func (f *countedFiles) Names(dir string) ([]string, error) { return f.tree.Lookup(dir).Names(), nil }

func TestChangesComeFromTheUpperLayerAlone(t *testing.T) {
	files := &countedFiles{tree: fstree.New()}
	for _, name := range []string{"/big/1", "/big/2", "/gone/a/b", "/opaque/old", "/opaque/again", "/replaced/x", "/etc/hosts"} {
		_ = files.tree.Put(name, fstree.NewFile(0o644, nil))
	}
	template := &Template{Files: files, Hidden: []string{"/etc/hosts"}}
	removed := func(name string) Entry { return Entry{Path: name, Mode: wire.ModeRemoved} }
	dir := func(name string) Entry { return Entry{Path: name, Mode: fs.ModeDir | 0o755} }
	upper := Listing{
		dir("/big"), {Path: "/big/new"}, removed("/etc"), removed("/gone"), removed("/gone"),
		removed("/opaque"), dir("/opaque"), {Path: "/opaque/again"}, {Path: "/replaced"},
	}
	for want, scope := range map[string]Scope{
		"added /big/new; deleted /etc; deleted /gone; deleted /gone/a; deleted /gone/a/b; modified /opaque/again; deleted /opaque/old; modified /replaced; deleted /replaced/x; ": {},
		"deleted /gone/a/b; deleted /opaque/old; ": {Paths: []string{"/gone/a/b", "/opaque"}, Exclude: []string{"ag*"}},
	} {
		files.lookups = 0
		if changes, err := template.compare(t.Context(), upper, scope); err != nil || summary(changes) != want || files.lookups > 12 {
			t.Errorf("%+v gives %q in %d lookups (%v), want %q", scope, summary(changes), files.lookups, err, want)
		}
	}
}

func TestBetween(t *testing.T) {
	template := Listing{{Path: "/back"}, {Path: "/gone"}, {Path: "/later"}, {Path: "/same"}}
	first := Listing{{Path: "/brief"}, {Path: "/kept"}, {Path: "/later"}, {Path: "/same", Size: 1}}
	second := Listing{{Path: "/back"}, {Path: "/kept"}, {Path: "/later", Size: 1}, {Path: "/new"}, {Path: "/same", Size: 1}}
	const want = "added /back; deleted /brief; modified /later; added /new; "
	if got := summary(Between(Diff(template, first), Diff(template, second))); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFilters(t *testing.T) {
	for _, c := range []struct {
		filter  Filter
		in, out string
	}{
		{Filter{Paths: []string{"src/", "/etc"}}, "/work/src /work/src/a /etc/x", "/work /work/src2 /src"},
		{Filter{Paths: []string{"a"}, Dir: "repo"}, "/work/repo/a", "/work/a /work/repo/b"},
		{Filter{Dir: "/repo"}, "/repo/a", "/a"},
		{Filter{Exclude: []string{"node_modules/", "*.pyc"}}, "/a/node_modules2 /pyc", "/node_modules /a/node_modules/b /a/b.pyc"},
		{Filter{Exclude: []string{"/var/c*", "*/build"}}, "/var /x/var/cache /build", "/var/cache/a /a/build /a/b/build/c"},
	} {
		scope, _, err := c.filter.Resolve("/work")
		for _, name := range strings.Fields(c.in + " " + c.out) {
			if err != nil || scope.Has(name) != slices.Contains(strings.Fields(c.in), name) {
				t.Errorf("%+v has %s: %t (%v)", c.filter, name, scope.Has(name), err)
			}
		}
	}
	for _, bad := range []Filter{{Exclude: []string{"[a"}}, {Paths: []string{""}}, {Dir: "a\x00"}, {Paths: []string{"../b"}, Dir: "/a"}} {
		if _, _, err := bad.Resolve("/"); sandbox.CodeOf(cmp.Or(bad.Check(), err)) != sandbox.CodeInvalid {
			t.Errorf("%+v is not refused", bad)
		}
	}
}
