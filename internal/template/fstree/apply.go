package fstree

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The names with which an OCI layer deletes what lower layers hold.
const (
	WhiteoutPrefix = ".wh."
	OpaqueMarker   = ".wh..wh..opq"
)

const (
	xattrRecordPrefix = "SCHILY.xattr."
	tarBlockSize      = 512
	// maxHoleBytes bounds what the sparse files of one layer add to its size.
	maxHoleBytes = 1 << 30
)

// MarkLiteral keeps a file that is named as a whiteout is from being read as one.
func MarkLiteral(h *tar.Header) {
	if !strings.HasPrefix(path.Base(h.Name), WhiteoutPrefix) {
		return
	}
	if h.PAXRecords == nil {
		h.PAXRecords = map[string]string{}
	}
	h.PAXRecords[wire.LiteralRecord] = "1"
}

// standardDevices are those that debootstrap and its like leave in an image.
var standardDevices = []string{"console", "full", "null", "ptmx", "random", "tty", "urandom", "zero"}

// Apply stacks an uncompressed tar on the tree, by OCI's rules. The tree reads
// contents from layer later, so it must stay open. Devices are refused, except
// the few that every /dev has, which are skipped. After an error the tree is unusable.
func (t *Tree) Apply(ctx context.Context, layer io.ReaderAt, size int64) error {
	a := applier{tree: t, own: map[entry]bool{}, cleared: map[*Node]bool{}}
	t.Contents = append(t.Contents, nil)
	section := io.NewSectionReader(layer, 0, size)
	reader := tar.NewReader(section)
	for offset, contentLeft := int64(0), size+maxHoleBytes; ctx.Err() == nil; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return malformed(err)
		}
		start, stored := offset, int64(0)
		if hasContent(header) {
			if contentLeft -= header.Size; contentLeft < 0 {
				return invalid(header.Name, "is far larger than the archive that holds it")
			}
			stored = header.Size
		}
		if isSparse(header) {
			// Only reading a sparse file tells how much of the archive it takes.
			if _, err := io.Copy(io.Discard, reader); err != nil {
				return malformed(err)
			}
			stored = 0
		}
		position, _ := section.Seek(0, io.SeekCurrent)
		offset = (position + stored + tarBlockSize - 1) &^ (tarBlockSize - 1)

		err = a.apply(header, func() (io.Reader, error) {
			content := tar.NewReader(io.NewSectionReader(layer, start, size-start))
			_, err := content.Next()
			return content, err
		})
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// hasContent reports whether the header's size counts bytes that follow it.
func hasContent(h *tar.Header) bool {
	return h.Typeflag < tar.TypeLink || h.Typeflag > tar.TypeFifo
}

func isSparse(h *tar.Header) bool {
	return h.Typeflag == tar.TypeGNUSparse || h.PAXRecords["GNU.sparse.major"] != "" || h.PAXRecords["GNU.sparse.map"] != ""
}

func malformed(err error) error {
	if _, onHost := errors.AsType[*fs.PathError](err); onHost {
		return err
	}
	return sandbox.Errorf(sandbox.CodeInvalid, "not a whole tar archive: %v", err)
}

type entry struct {
	dir  *Node
	name string
}

// applier applies one layer.
type applier struct {
	tree *Tree
	// own holds the entries that this layer wrote: its whiteouts spare them, in any order.
	own map[entry]bool
	// cleared holds the directories that have nothing left from lower layers.
	cleared map[*Node]bool
}

func (a *applier) apply(h *tar.Header, open func() (io.Reader, error)) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := a.tree.charge(h); err != nil {
		return err
	}
	name, ok := rooted(h.Name)
	if !ok {
		return invalid(h.Name, "leads outside the root")
	}
	dir, base := path.Split(name)
	if strings.HasPrefix(base, WhiteoutPrefix) && h.PAXRecords[wire.LiteralRecord] == "" {
		return a.whiteout(dir, base)
	}

	node := &Node{Perm: uint16(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid), ModTime: h.ModTime, Xattrs: xattrs(h)}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		node.Size, node.Open, node.Content = h.Size, open, a.tree.addContent(h.Size, open)
	case tar.TypeDir:
		node.Kind = Directory
	case tar.TypeFifo:
		node.Kind = FIFO
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPathLen {
			return invalid(h.Name, "is a symbolic link whose target Linux does not allow")
		}
		node.Kind, node.Perm, node.Target = Symlink, 0o777, strings.Clone(h.Linkname)
	case tar.TypeLink:
		target, ok := rooted(h.Linkname)
		if !ok {
			return invalid(h.Name, "is a hard link that leads outside the root")
		}
		node = a.tree.Lookup(target)
		if node == nil || node.Kind == Directory {
			return invalid(h.Name, "is a hard link to no file of the archive")
		}
	case tar.TypeChar, tar.TypeBlock:
		if h.Typeflag == tar.TypeChar && path.Base(dir) == "dev" && slices.Contains(standardDevices, base) {
			return nil
		}
		return invalid(h.Name, "is a device")
	default:
		return invalid(h.Name, "has an unknown file type")
	}
	if uint64(h.Uid) >= math.MaxUint32 || uint64(h.Gid) >= math.MaxUint32 {
		return invalid(h.Name, "has an owner that Linux does not allow")
	}
	return a.tree.put(name, node, func(dir *Node, name string) { a.own[entry{dir, name}] = true })
}

func (a *applier) whiteout(dirName, marker string) error {
	_, dir, err := a.tree.Resolve(dirName)
	if err != nil || dir == nil {
		return err
	}
	if marker == OpaqueMarker {
		a.clearLower(dir)
	} else {
		a.removeLower(dir, strings.TrimPrefix(marker, WhiteoutPrefix))
	}
	return nil
}

func (a *applier) removeLower(dir *Node, name string) {
	if !a.own[entry{dir, name}] {
		delete(dir.children, name)
	} else if child := dir.children[name]; child.Kind == Directory {
		a.clearLower(child)
	}
}

func (a *applier) clearLower(dir *Node) {
	if a.cleared[dir] {
		return
	}
	a.cleared[dir] = true
	for name := range dir.children {
		a.removeLower(dir, name)
	}
}

func (t *Tree) addContent(size int64, open func() (io.Reader, error)) *Content {
	layer := len(t.Contents) - 1
	content := &Content{Layer: layer, Index: len(t.Contents[layer]), Size: size, Open: open}
	t.Contents[layer] = append(t.Contents[layer], content)
	return content
}

// charge counts a header against the tree's limit on metadata.
func (t *Tree) charge(h *tar.Header) error {
	t.metadataBytes += len(h.Name) + len(h.Linkname)
	for key, value := range h.PAXRecords {
		t.metadataBytes += len(key) + len(value)
	}
	if t.metadataBytes > maxMetadataBytes {
		return sandbox.Errorf(sandbox.CodeTooLarge, "the layers hold more than %d MiB of names and attributes", maxMetadataBytes>>20)
	}
	return nil
}

// rooted returns an archive's name as a clean absolute path, unless it climbs out.
func rooted(name string) (string, bool) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	return path.Join("/", clean), clean != ".." && !strings.HasPrefix(clean, "../")
}

func xattrs(h *tar.Header) map[string]string {
	var found map[string]string
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrRecordPrefix); ok {
			if found == nil {
				found = map[string]string{}
			}
			found[name] = value
		}
	}
	return found
}
