// Package erofs writes a tree as an EROFS image, and reads such an image, in the subset of the format
// that both Linux and gVisor read: uncompressed, 4 KiB blocks, and no xattrs,
// since gVisor can't open an inode that has any.
//
// The image holds the superblock, then all inodes, each followed by its content
// if that is a small directory or link, then the other contents, each from the
// start of a block so that they can be mapped.
package erofs

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"slices"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

const (
	magic            = 0xe0f5e1e2
	blockBits        = 12
	blockSize        = 1 << blockBits
	superblockOffset = 1024
	superblockSize   = 128
	slotSize         = 32 // an inode's number is its offset in slots
	inodeSize        = 64 // the extended form, which has a time and 32-bit owners
	direntSize       = 12

	formatExtended = 1
	formatInline   = 2 << 1
)

// fileTypes gives each kind's bits in an inode's mode and its code in a directory entry.
var fileTypes = [...]struct {
	mode   uint16
	dirent uint8
}{
	fstree.Regular:   {0o100000, 1},
	fstree.Directory: {0o040000, 2},
	fstree.FIFO:      {0o010000, 5},
	fstree.Symlink:   {0o120000, 7},
}

var le = binary.LittleEndian

type inode struct {
	*fstree.Node
	links  uint32
	offset int64
	size   int64
	inline bool
	block  uint32
	// blocks holds a directory's entries, in the groups that each fill a block.
	blocks [][]dirent
}

type dirent struct {
	name  string
	inode *inode
}

// Write writes the image of root. The same tree always gives the same bytes.
func Write(ctx context.Context, w io.Writer, root *fstree.Node) error {
	return WriteExcept(ctx, w, root, func(*fstree.Node) bool { return false })
}

// Padded returns the room that content of a size takes in an image.
func Padded(size int64) int64 { return roundUp(size, blockSize) }

// WriteExcept is [Write] that offers each regular file to take, once w has all that comes before its
// content. If that reports true, the caller supplies the [Padded] content, and w is given what follows.
func WriteExcept(ctx context.Context, w io.Writer, root *fstree.Node, take func(file *fstree.Node) bool) error {
	inodes := collect(root)
	blocks := place(inodes)

	out := &output{w: bufio.NewWriterSize(w, 1<<20)}
	out.writeAt(superblockOffset, superblock(inodes, blocks))
	for i, in := range inodes {
		out.writeAt(in.offset, in.encode(uint32(i+1)))
		if in.inline {
			out.writeAt(in.offset+inodeSize, in.smallContent())
		}
	}
	for _, in := range inodes {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		switch offset := int64(in.block) << blockBits; {
		case in.inline || in.size == 0:
		case in.Kind == fstree.Regular:
			out.copyAt(offset, in.Node, take)
		default:
			out.writeAt(offset, in.smallContent())
		}
	}
	out.writeAt(int64(blocks)<<blockBits, nil)
	if out.err != nil {
		return out.err
	}
	return out.w.Flush()
}

// collect lists the inodes, the root first and siblings together.
func collect(root *fstree.Node) []*inode {
	inodes := []*inode{{Node: root}}
	known := map[*fstree.Node]*inode{}
	var visit func(dir, parent *inode)
	visit = func(dir, parent *inode) {
		names := append(dir.Names(), ".", "..")
		slices.Sort(names)
		var subdirs []*inode
		used := blockSize
		for _, name := range names {
			var child *inode
			switch node := dir.Child(name); {
			case name == ".":
				child = dir
			case name == "..":
				child = parent
			case known[node] != nil:
				child = known[node]
			default:
				child = &inode{Node: node, size: node.Size + int64(len(node.Target))}
				known[node] = child
				inodes = append(inodes, child)
				if node.Kind == fstree.Directory {
					subdirs = append(subdirs, child)
				}
			}
			child.links++
			if used+direntSize+len(name) > blockSize {
				dir.blocks = append(dir.blocks, nil)
				used = 0
			}
			last := len(dir.blocks) - 1
			dir.blocks[last] = append(dir.blocks[last], dirent{name, child})
			used += direntSize + len(name)
		}
		dir.size = int64(len(dir.blocks)-1)*blockSize + int64(used)
		for _, subdir := range subdirs {
			visit(subdir, dir)
		}
	}
	visit(inodes[0], inodes[0])
	return inodes
}

// place gives every inode and content its position, and returns the image's size in blocks.
func place(inodes []*inode) uint32 {
	offset := int64(superblockOffset + superblockSize)
	for _, in := range inodes {
		length := int64(inodeSize)
		in.inline = in.Kind != fstree.Regular && in.size > 0 && inodeSize+in.size <= blockSize
		if in.inline {
			length += in.size
		}
		// An inode and its inline content may not cross a block's end.
		if offset%blockSize+length > blockSize {
			offset = roundUp(offset, blockSize)
		}
		in.offset = offset
		offset = roundUp(offset+length, slotSize)
	}
	block := uint32(roundUp(offset, blockSize) >> blockBits)
	for _, in := range inodes {
		if !in.inline && in.size > 0 {
			in.block = block
			block += uint32(roundUp(in.size, blockSize) >> blockBits)
		}
	}
	return block
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func superblock(inodes []*inode, blocks uint32) []byte {
	b := make([]byte, superblockSize)
	le.PutUint32(b[0:], magic)
	b[12] = blockBits
	le.PutUint16(b[14:], uint16(inodes[0].offset/slotSize))
	le.PutUint64(b[16:], uint64(len(inodes)))
	le.PutUint32(b[36:], blocks)
	return b
}

func (in *inode) encode(serial uint32) []byte {
	format := uint16(formatExtended)
	if in.inline {
		format |= formatInline
	}
	b := make([]byte, inodeSize)
	le.PutUint16(b[0:], format)
	le.PutUint16(b[4:], fileTypes[in.Kind].mode|in.Perm)
	le.PutUint64(b[8:], uint64(in.size))
	le.PutUint32(b[16:], in.block)
	le.PutUint32(b[20:], serial)
	le.PutUint32(b[24:], in.UID)
	le.PutUint32(b[28:], in.GID)
	le.PutUint64(b[32:], uint64(max(in.ModTime.Unix(), 0)))
	le.PutUint32(b[40:], uint32(in.ModTime.Nanosecond()))
	le.PutUint32(b[44:], in.links)
	return b
}

// smallContent returns the content of a symbolic link or a directory.
func (in *inode) smallContent() []byte {
	if in.Kind == fstree.Symlink {
		return []byte(in.Target)
	}
	content := make([]byte, in.size)
	for i, entries := range in.blocks {
		block := content[i*blockSize:]
		nameOffset := len(entries) * direntSize
		for j, entry := range entries {
			b := block[j*direntSize:]
			le.PutUint64(b[0:], uint64(entry.inode.offset/slotSize))
			le.PutUint16(b[8:], uint16(nameOffset))
			b[10] = fileTypes[entry.inode.Kind].dirent
			nameOffset += copy(block[nameOffset:], entry.name)
		}
	}
	return content
}

// output writes at offsets that only grow, fills the gaps with zeros, and keeps its first error.
type output struct {
	w      *bufio.Writer
	offset int64
	err    error
}

var zeros [blockSize]byte

func (o *output) Write(p []byte) (int, error) {
	if o.err != nil {
		return 0, o.err
	}
	var n int
	n, o.err = o.w.Write(p)
	o.offset += int64(n)
	return n, o.err
}

func (o *output) writeAt(offset int64, p []byte) {
	for o.err == nil && o.offset < offset {
		_, _ = o.Write(zeros[:min(offset-o.offset, blockSize)])
	}
	_, _ = o.Write(p)
}

func (o *output) copyAt(offset int64, file *fstree.Node, take func(*fstree.Node) bool) {
	o.writeAt(offset, nil)
	if o.err == nil {
		o.err = o.w.Flush()
	}
	if o.err != nil {
		return
	}
	if take(file) {
		o.offset += Padded(file.Size)
		return
	}
	var content io.Reader
	content, o.err = file.Open()
	if o.err == nil {
		_, o.err = io.CopyN(o.w, content, file.Size)
		o.offset += file.Size
	}
}
