package erofs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// Reader looks files up in an image that [Write] made, and reads only the directories on
// the way. Paths are clean and absolute, and no link is followed. It is not safe for concurrent use.
type Reader struct {
	image io.ReaderAt
	root  int64
	// dirs has the offset of each entry's inode, for the directories read so far.
	dirs map[string]map[string]int64
}

// NewReader reads an image's superblock.
func NewReader(image io.ReaderAt) (*Reader, error) {
	b := make([]byte, superblockSize)
	if _, err := image.ReadAt(b, superblockOffset); err != nil || le.Uint32(b) != magic {
		return nil, damaged("superblock", err)
	}
	return &Reader{image: image, root: int64(le.Uint16(b[14:])) * slotSize, dirs: map[string]map[string]int64{}}, nil
}

func damaged(part string, cause error) error {
	return errors.Join(fmt.Errorf("the root file system has a damaged %s", part), cause)
}

// Lookup returns the file at name, with no entries or extended attributes, or nil if there is none.
func (r *Reader) Lookup(name string) (*fstree.Node, error) {
	if name == "/" {
		return r.inodeAt(r.root)
	}
	entries, err := r.entries(path.Dir(name))
	if offset, found := entries[path.Base(name)]; found {
		return r.inodeAt(offset)
	}
	return nil, err
}

// Names returns the entries of dir in byte order, or none if it is no directory.
func (r *Reader) Names(dir string) ([]string, error) {
	entries, err := r.entries(dir)
	return slices.Sorted(maps.Keys(entries)), err
}

func (r *Reader) entries(dir string) (map[string]int64, error) {
	if entries, read := r.dirs[dir]; read {
		return entries, nil
	}
	node, err := r.Lookup(dir)
	if node == nil || node.Kind != fstree.Directory {
		return nil, err
	}
	content, err := readAll(node)
	if err != nil {
		return nil, err
	}
	entries := map[string]int64{}
	for block := range slices.Chunk(content, blockSize) {
		if !parseDirents(block, entries) {
			return nil, damaged("directory", nil)
		}
	}
	delete(entries, ".")
	delete(entries, "..")
	r.dirs[dir] = entries
	return entries, nil
}

// parseDirents adds the entries of one block, and reports whether it is sound.
func parseDirents(block []byte, entries map[string]int64) bool {
	if len(block) < direntSize || int(le.Uint16(block[8:])) > len(block) {
		return false
	}
	end := len(bytes.TrimRight(block, "\x00"))
	for i := int(le.Uint16(block[8:]))/direntSize - 1; i >= 0; i-- {
		dirent := block[i*direntSize:]
		start := int(le.Uint16(dirent[8:]))
		if start >= end {
			return false
		}
		entries[string(block[start:end])], end = int64(le.Uint64(dirent))*slotSize, start
	}
	return true
}

func (r *Reader) inodeAt(offset int64) (*fstree.Node, error) {
	b := make([]byte, inodeSize)
	if _, err := r.image.ReadAt(b, offset); err != nil {
		return nil, damaged("inode", err)
	}
	mode, size, start := le.Uint16(b[4:]), int64(le.Uint64(b[8:])), int64(le.Uint32(b[16:]))<<blockBits
	if le.Uint16(b)&formatInline != 0 {
		start = offset + inodeSize
	}
	node := &fstree.Node{
		Perm: mode & 0o7777, UID: le.Uint32(b[24:]), GID: le.Uint32(b[28:]), Size: size,
		ModTime: time.Unix(int64(le.Uint64(b[32:])), int64(le.Uint32(b[40:]))),
		Open:    func() (io.Reader, error) { return io.NewSectionReader(r.image, start, size), nil },
	}
	for kind, fileType := range fileTypes {
		if fileType.mode == mode&^0o7777 {
			node.Kind = fstree.Kind(kind)
		}
	}
	if node.Kind != fstree.Symlink {
		return node, nil
	}
	target, err := readAll(node)
	node.Target = string(target)
	return node, err
}

func readAll(node *fstree.Node) ([]byte, error) {
	content, _ := node.Open() // A section of the image always opens.
	return io.ReadAll(content)
}
