// Package fstree holds the metadata of a file system in memory, as a stack of
// OCI layers describes it. File contents stay in the layers, and no path of a
// layer is ever looked up on the host.
package fstree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Limits on one tree, over all of its layers.
const (
	MaxEntries       = 2_000_000
	maxMetadataBytes = 256 << 20 // names, link targets and xattrs
	maxPathLen       = 4095
	maxNameLen       = 255
	maxSymlinkHops   = 40
)

// Kind is the type of a file.
type Kind uint8

// The kinds of file that a tree holds.
const (
	Regular Kind = iota
	Directory
	Symlink
	FIFO
)

// Node is an inode. Hard links share one Node.
type Node struct {
	Kind Kind
	// Perm is the low 12 bits of the Unix mode.
	Perm     uint16
	UID, GID uint32
	ModTime  time.Time
	Xattrs   map[string]string
	// Size and Open give a regular file's content.
	Size int64
	Open func() (io.Reader, error)
	// Content is nil unless Open gives the file as a layer has it.
	Content *Content
	// Target is where a symbolic link points.
	Target string

	children map[string]*Node
}

// Content is one file's bytes in a layer.
type Content struct {
	// Layer and Index give its place in [Tree.Contents].
	Layer, Index int
	Size         int64
	Open         func() (io.Reader, error)
}

// NewDir returns an empty directory that root owns.
func NewDir(perm uint16) *Node {
	return &Node{Kind: Directory, Perm: perm, ModTime: time.Unix(0, 0)}
}

// NewFile returns a regular file that root owns.
func NewFile(perm uint16, content []byte) *Node {
	return &Node{
		Perm: perm, ModTime: time.Unix(0, 0), Size: int64(len(content)),
		Open: func() (io.Reader, error) { return bytes.NewReader(content), nil },
	}
}

// Mode returns the node's kind and permissions in Go's form.
func (n *Node) Mode() fs.FileMode {
	kinds := [...]byte{Regular: tar.TypeReg, Directory: tar.TypeDir, Symlink: tar.TypeSymlink, FIFO: tar.TypeFifo}
	return (&tar.Header{Typeflag: kinds[n.Kind], Mode: int64(n.Perm)}).FileInfo().Mode()
}

// Child returns the entry of a directory, or nil.
func (n *Node) Child(name string) *Node { return n.children[name] }

// Names returns a directory's entries in byte order.
func (n *Node) Names() []string { return slices.Sorted(maps.Keys(n.children)) }

// Walk yields everything below n, parents first and in byte order, with paths relative to n.
func (n *Node) Walk() iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) { n.walk("", yield) }
}

func (n *Node) walk(prefix string, yield func(string, *Node) bool) bool {
	for _, name := range n.Names() {
		child := n.children[name]
		if !yield(prefix+name, child) || child.Kind == Directory && !child.walk(prefix+name+"/", yield) {
			return false
		}
	}
	return true
}

// ReadAll returns a regular file's content, if it has at most limit bytes.
func (n *Node) ReadAll(limit int64) ([]byte, error) {
	if n.Kind != Regular || n.Size > limit {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "not a regular file of at most %d bytes", limit)
	}
	r, err := n.Open()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// Tree is a file system. It is not safe for concurrent change.
type Tree struct {
	Root *Node
	// Contents has the regular files of each layer applied, in its order, whether or not they are still in the tree.
	Contents [][]*Content

	entries, metadataBytes int
}

// New returns an empty tree.
func New() *Tree { return &Tree{Root: NewDir(0o755)} }

// Resolve follows every symbolic link in name, inside the tree. It returns the
// absolute path that name leads to, and the node there: nil if there is none yet.
func (t *Tree) Resolve(name string) (string, *Node, error) {
	names, nodes, err := t.resolve(name)
	if err != nil {
		return "", nil, err
	}
	return "/" + strings.Join(names, "/"), nodes[len(names)], nil
}

// resolve returns the components of the path that name leads to, and the nodes
// along it, the root first. Those that don't exist are nil.
func (t *Tree) resolve(name string) (names []string, nodes []*Node, err error) {
	nodes = []*Node{t.Root}
	for rest, hops := name, 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == "" || part == "." {
			continue
		}
		dir := nodes[len(names)]
		if dir != nil && dir.Kind != Directory {
			return nil, nil, invalid(name, "passes through a file that is not a directory")
		}
		if part == ".." {
			if len(names) == 0 {
				return nil, nil, invalid(name, "leads outside the root")
			}
			names, nodes = names[:len(names)-1], nodes[:len(names)]
			continue
		}
		var next *Node
		if dir != nil {
			next = dir.children[part]
		}
		if next == nil || next.Kind != Symlink {
			names = append(names, part)
			nodes = append(nodes, next)
			continue
		}
		rest = next.Target + "/" + rest
		if len(rest) > 2*maxPathLen {
			return nil, nil, invalid(name, "is too long once its links are followed")
		}
		hops++
		if hops > maxSymlinkHops {
			return nil, nil, invalid(name, "passes through too many symbolic links")
		}
		if path.IsAbs(next.Target) {
			names, nodes = names[:0], nodes[:1]
		}
	}
	return names, nodes, nil
}

// Lookup returns the node at name without following a final link, or nil.
func (t *Tree) Lookup(name string) *Node {
	dir, base := path.Split(path.Clean("/" + name))
	if base == "" {
		return t.Root
	}
	if _, parent, _ := t.Resolve(dir); parent != nil {
		return parent.children[base]
	}
	return nil
}

// ReadFile returns the content of the file that name leads to, or [fs.ErrNotExist].
func (t *Tree) ReadFile(name string, limit int64) ([]byte, error) {
	_, node, err := t.Resolve(name)
	if err != nil {
		return nil, err
	}
	if node == nil {
		return nil, fs.ErrNotExist
	}
	data, err := node.ReadAll(limit)
	if e, ok := errors.AsType[*sandbox.Error](err); ok {
		return nil, invalid(name, "is "+e.Message)
	}
	return data, err
}

// Put places node at name, making parents as needed. It replaces what is
// there, except that a directory put over a directory keeps the entries.
func (t *Tree) Put(name string, node *Node) error { return t.put(name, node, func(*Node, string) {}) }

// put is Put, and tells visit of each directory entry on the way to name.
func (t *Tree) put(name string, node *Node, visit func(dir *Node, name string)) error {
	dir, base := path.Split(path.Clean("/" + name))
	if base == "" {
		if node.Kind != Directory {
			return invalid(name, "replaces the root with a file")
		}
		t.Root.setMetadata(node)
		return nil
	}
	names, nodes, err := t.resolve(dir)
	if err != nil {
		return err
	}
	if parent := nodes[len(names)]; parent != nil && parent.Kind != Directory {
		return invalid(name, "passes through a file that is not a directory")
	}
	names = append(names, base)
	parent, length := t.Root, 0
	for i, part := range names {
		if length += 1 + len(part); length > maxPathLen || len(part) > maxNameLen || strings.ContainsRune(part, 0) {
			return invalid(name, "is not a path that Linux allows")
		}
		child, last := parent.children[part], i == len(names)-1
		switch {
		case last && child != nil && child.Kind == Directory && node.Kind == Directory:
			child.setMetadata(node)
		case last:
			err = t.link(parent, part, node)
		case child == nil:
			child = NewDir(0o755)
			err = t.link(parent, part, child)
		}
		if err != nil {
			return err
		}
		visit(parent, part)
		parent = child
	}
	return nil
}

// Remove deletes name and all below it, if it exists.
func (t *Tree) Remove(name string) {
	dir, base := path.Split(path.Clean("/" + name))
	if _, parent, _ := t.Resolve(dir); parent != nil {
		delete(parent.children, base)
	}
}

func (t *Tree) link(dir *Node, name string, node *Node) error {
	if t.entries++; t.entries > MaxEntries {
		return sandbox.Errorf(sandbox.CodeTooLarge, "the layers hold more than %d files", MaxEntries)
	}
	if dir.children == nil {
		dir.children = map[string]*Node{}
	}
	// The clone keeps a short name from pinning the long header that it was cut from.
	dir.children[strings.Clone(name)] = node
	return nil
}

func (n *Node) setMetadata(from *Node) {
	n.Perm, n.UID, n.GID, n.ModTime, n.Xattrs = from.Perm, from.UID, from.GID, from.ModTime, from.Xattrs
}

func invalid(name, problem string) error {
	return sandbox.Errorf(sandbox.CodeInvalid, "%.200q %s", name, problem)
}
