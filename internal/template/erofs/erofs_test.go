//go:build e2e

package erofs_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	reader "github.com/erofs/go-erofs"

	"github.com/brig-sandbox/brig/internal/template/erofs"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// randomTree has sizes on both sides of every block boundary, and names that sort before ".".
func randomTree(t *testing.T, random *rand.Rand) *fstree.Tree {
	tree, dirs, files := fstree.New(), []string{"/"}, []*fstree.Node{}
	sizes := []int{1, 100, 4031, 4032, 4033, 4095}
	for i := range 600 {
		name := path.Join(dirs[random.IntN(1+random.IntN(len(dirs)))], fmt.Sprintf("%c%d%s", "-.aé"[random.IntN(3)], i, strings.Repeat("n", random.IntN(60))))
		content := make([]byte, random.IntN(3)*4096+random.IntN(2)*sizes[random.IntN(len(sizes))])
		for j := range content {
			content[j] = byte(random.Uint32())
		}
		node := fstree.NewFile(uint16(random.IntN(0o10000)), content)
		switch random.IntN(20) {
		case 0:
			node, dirs = fstree.NewDir(0o750), append(dirs, name)
		case 1:
			node = &fstree.Node{Kind: fstree.Symlink, Perm: 0o777, Target: strings.Repeat("t", sizes[random.IntN(len(sizes))])}
		case 2:
			node = &fstree.Node{Kind: fstree.FIFO, Perm: 0o600}
		default:
			if files = append(files, node); random.IntN(10) == 0 {
				node = files[random.IntN(len(files))]
			}
		}
		node.UID, node.GID, node.ModTime = random.Uint32(), random.Uint32(), time.Unix(random.Int64N(1<<33), random.Int64N(1e9))
		if err := tree.Put(name, node); err != nil {
			t.Fatal(err)
		}
	}
	return tree
}

func TestOtherReadersFindTheSameTree(t *testing.T) {
	for seed := range uint64(8) {
		tree := randomTree(t, rand.New(rand.NewPCG(seed, 0)))
		var image bytes.Buffer
		if err := erofs.Write(t.Context(), &image, tree.Root); err != nil {
			t.Fatal(err)
		}
		file := filepath.Join(t.TempDir(), "image")
		_ = os.WriteFile(file, image.Bytes(), 0o600)
		if out, err := exec.Command("fsck.erofs", "--extract", file).CombinedOutput(); err != nil {
			t.Fatalf("seed %d: fsck.erofs: %v\n%s", seed, err, out)
		}
		found, err := reader.Open(bytes.NewReader(image.Bytes()))
		if err != nil {
			t.Fatal(err)
		}
		compare(t, tree, found)
	}
}

func TestReaderFindsTheSameTree(t *testing.T) {
	describe := func(node *fstree.Node, names []string) string {
		content, _ := node.ReadAll(1 << 20)
		return fmt.Sprintf("%v %d %d %d %q %q %q", node.Mode(), node.UID, node.GID, node.ModTime.UnixNano(), node.Target, content, names)
	}
	for seed := range uint64(8) {
		tree := randomTree(t, rand.New(rand.NewPCG(seed, 0)))
		var image bytes.Buffer
		writeErr := erofs.Write(t.Context(), &image, tree.Root)
		files, err := erofs.NewReader(bytes.NewReader(image.Bytes()))
		if writeErr != nil || err != nil {
			t.Fatal(writeErr, err)
		}
		for name, node := range tree.Root.Walk() {
			found, err := files.Lookup("/" + name)
			names, _ := files.Names("/" + name)
			if absent, _ := files.Lookup("/" + name + "/absent"); found == nil || absent != nil || describe(found, names) != describe(node, node.Names()) {
				t.Fatalf("seed %d: %s is %+v (%v), want %+v", seed, name, found, err, node)
			}
		}
	}
}

func compare(t *testing.T, tree *fstree.Tree, found fs.FS) {
	links := map[*fstree.Node]int{}
	for _, node := range tree.Root.Walk() {
		links[node]++
	}
	for name, node := range tree.Root.Walk() {
		info, err := fs.Lstat(found, name)
		if err != nil {
			t.Fatal(err)
		}
		stat := info.Sys().(*reader.Stat)
		if stat.Mode != node.Mode() || stat.UID != node.UID || stat.GID != node.GID || !info.ModTime().Equal(node.ModTime) {
			t.Fatalf("%s: got %+v, want %+v", name, stat, node)
		}
		var got, want any
		switch node.Kind {
		case fstree.Regular:
			content, _ := fs.ReadFile(found, name)
			wanted, _ := node.ReadAll(1 << 20)
			got, want = fmt.Sprint(stat.Nlink, string(content)), fmt.Sprint(links[node], string(wanted))
		case fstree.Symlink:
			got, _ = fs.ReadLink(found, name)
			want = node.Target
		case fstree.Directory:
			entries, _ := fs.ReadDir(found, name)
			got, want = len(entries), len(node.Names())
		}
		if got != want {
			t.Fatalf("%s: got %.50v, want %.50v", name, got, want)
		}
	}
}
