package fstree_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
)

func apply(layers ...[]byte) (*fstree.Tree, error) {
	tree := fstree.New()
	for _, layer := range layers {
		if err := tree.Apply(context.Background(), bytes.NewReader(layer), int64(len(layer))); err != nil {
			return nil, err
		}
	}
	return tree, nil
}

func mustApply(t *testing.T, layers ...[]byte) *fstree.Tree {
	t.Helper()
	tree, err := apply(layers...)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func describe(t *testing.T, tree *fstree.Tree) string {
	var words []string
	for name, node := range tree.Root.Walk() {
		switch node.Kind {
		case fstree.Directory:
			name += "/"
		case fstree.Symlink:
			name += "->" + node.Target
		case fstree.Regular:
			content, err := node.ReadAll(1 << 20)
			if err != nil {
				t.Fatal(err)
			}
			name += "=" + string(content)
		}
		words = append(words, name)
	}
	return strings.Join(words, " ")
}

func TestLayersStack(t *testing.T) {
	lower := tt.Tar(tt.File("d/a", "1"), tt.File("d/sub/b", "2"), tt.Symlink("link", "d"), tt.Symlink("d/abs", "/d/sub"))
	for name, c := range map[string]struct {
		upper []tt.Entry
		want  string
	}{
		"a file is replaced":         {[]tt.Entry{tt.File("./d/a", "new")}, "d/ d/a=new d/abs->/d/sub d/sub/ d/sub/b=2 link->d"},
		"a directory merges":         {[]tt.Entry{tt.Dir("d")}, "d/ d/a=1 d/abs->/d/sub d/sub/ d/sub/b=2 link->d"},
		"a file replaces a tree":     {[]tt.Entry{tt.File("d", "x")}, "d=x link->d"},
		"a whiteout takes a tree":    {[]tt.Entry{tt.File(".wh.d", "")}, "link->d"},
		"a whiteout takes a link":    {[]tt.Entry{tt.File(".wh.link", ""), tt.File("d/.wh.abs", "")}, "d/ d/a=1 d/sub/ d/sub/b=2"},
		"a whiteout of nothing":      {[]tt.Entry{tt.File("no/.wh.such", ""), tt.File(".wh..", ""), tt.File(".wh.d", "")}, "link->d"},
		"a whiteout spares its own":  {[]tt.Entry{tt.File("d/n", "3"), tt.File(".wh.d", "")}, "d/ d/n=3 link->d"},
		"opaque, first":              {[]tt.Entry{tt.File("d/.wh..wh..opq", ""), tt.File("d/sub/n", "3")}, "d/ d/sub/ d/sub/n=3 link->d"},
		"opaque, last":               {[]tt.Entry{tt.File("d/sub/n", "3"), tt.File("d/.wh..wh..opq", "")}, "d/ d/sub/ d/sub/n=3 link->d"},
		"a link becomes a directory": {[]tt.Entry{tt.Dir("link"), tt.File("link/.wh..wh..opq", ""), tt.File("d/.wh.sub", "")}, "d/ d/a=1 d/abs->/d/sub link/"},
		"parents are followed":       {[]tt.Entry{tt.File("link/abs/n", "3")}, "d/ d/a=1 d/abs->/d/sub d/sub/ d/sub/b=2 d/sub/n=3 link->d"},
		"a link outlives its target": {[]tt.Entry{tt.Hardlink("h", "link/a"), tt.File("d", "x")}, "d=x h=1 link->d"},
		"an absolute link stays in":  {[]tt.Entry{tt.Symlink("d", "/tmp"), tt.File("d/x", "3")}, "d->/tmp link->d tmp/ tmp/x=3"},
		"usual devices are skipped":  {[]tt.Entry{tt.File(".wh.d", ""), tt.Special(tar.TypeChar, "dev/null")}, "link->d"},
	} {
		if got := describe(t, mustApply(t, lower, tt.Tar(c.upper...))); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

var hostile = map[string][]byte{
	"leads outside the root":         tt.Tar(tt.File("a/../../etc/passwd", "x")),
	`"/up/" leads outside`:           tt.Tar(tt.Symlink("up", "../.."), tt.File("up/x", "x")),
	"hard link that leads outside":   tt.Tar(tt.Hardlink("h", "../etc/shadow")),
	"hard link to no file":           tt.Tar(tt.Hardlink("h", "/etc/shadow")),
	`"h" is a hard link to no file`:  tt.Tar(tt.Dir("d"), tt.Hardlink("h", "d")),
	`"dev/sda" is a device`:          tt.Tar(tt.Special(tar.TypeBlock, "dev/sda")),
	`"dev/mem" is a device`:          tt.Tar(tt.Special(tar.TypeChar, "dev/mem")),
	"too many symbolic links":        tt.Tar(tt.Symlink("a", "b"), tt.Symlink("b", "a"), tt.File("a/x", "")),
	"not a directory":                tt.Tar(tt.File("f", ""), tt.File("f/x", "")),
	"not a path that Linux allows":   tt.Tar(tt.File(strings.Repeat("d/", 3000)+"x", "")),
	"replaces the root":              tt.Tar(tt.Symlink(".", "/")),
	"owner that Linux does not":      tt.Tar(tt.File("f", "").WithOwner(1<<32, 0)),
	"not a whole tar archive: unexp": tt.Tar(tt.File("f", strings.Repeat("x", 5000)))[:2048],
	"not a whole tar archive: arch":  bytes.Repeat([]byte("text"), 500),
}

func TestHostileLayersAreRefused(t *testing.T) {
	for want, layer := range hostile {
		if _, err := apply(layer); sandbox.CodeOf(err) != sandbox.CodeInvalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSparseFiles(t *testing.T) {
	for _, format := range []string{"gnu", "pax"} {
		dir := t.TempDir()
		archive := func(size int64) []byte {
			name := filepath.Join(dir, "holes")
			if err := os.WriteFile(name, []byte("start"), 0o644); err != nil {
				t.Fatal(err)
			}
			_ = os.WriteFile(filepath.Join(dir, "next"), []byte("after"), 0o644)
			_ = os.Truncate(name, size)
			out, err := exec.Command("tar", "--sparse", "--format", format, "-C", dir, "-c", "holes", "next").Output()
			if err != nil {
				t.Fatal(err)
			}
			return out
		}
		want := "holes=start" + strings.Repeat("\x00", 1<<19-5) + " next=after"
		if got := describe(t, mustApply(t, archive(1<<19))); got != want {
			t.Errorf("%s: the contents differ: %.40q", format, got)
		}
		if _, err := apply(archive(1 << 40)); !strings.Contains(fmt.Sprint(err), "far larger") {
			t.Errorf("%s: a terabyte of holes gave %v", format, err)
		}
	}
}

func TestWriterKeepsEverything(t *testing.T) {
	tree := mustApply(t, tt.Tar(
		tt.Dir("d").WithMode(0o1777), tt.File("d/f", "x").WithMode(0o4750).WithOwner(70000, 5).WithXattr("user.a", "\x00\xff"),
		tt.Hardlink("h", "d/f"), tt.Symlink("s", "d"), tt.Special(tar.TypeFifo, "p")))
	var layer bytes.Buffer
	w := fstree.NewWriter(&layer)
	for name, node := range tree.Root.Walk() {
		if err := w.Add(name, node); err != nil {
			t.Fatal(err)
		}
	}
	_ = w.Close()
	again := mustApply(t, layer.Bytes())
	f := again.Lookup("d/f")
	if got := fmt.Sprint(f.Mode(), f.UID, f.GID, f.Xattrs, f.ModTime.Equal(tt.ModTime), f == again.Lookup("h"), again.Lookup("d").Mode()); got !=
		"urwxr-x--- 70000 5 map[user.a:\x00\xff] true true dtrwxrwxrwx" {
		t.Errorf("got %q", got)
	}
	if describe(t, again) != describe(t, tree) {
		t.Errorf("got %s", describe(t, again))
	}
}

func FuzzApply(f *testing.F) {
	for _, layer := range hostile {
		f.Add(layer)
	}
	f.Fuzz(func(t *testing.T, layer []byte) {
		if _, err := apply(layer, layer); sandbox.CodeOf(err) == sandbox.CodeInternal {
			t.Errorf("the user is not told why: %v", err)
		}
	})
}
