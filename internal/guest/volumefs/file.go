package volumefs

import (
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
)

var (
	_ fs.NodeCreater  = (*node)(nil)
	_ fs.NodeOpener   = (*node)(nil)
	_ fs.NodeReader   = (*node)(nil)
	_ fs.NodeWriter   = (*node)(nil)
	_ fs.NodeFlusher  = (*node)(nil)
	_ fs.NodeFsyncer  = (*node)(nil)
	_ fs.NodeReleaser = (*node)(nil)
)

// handle is an open file.
type handle struct {
	// sync makes every write durable.
	sync bool
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	n.opens++
	return &handle{sync: flags&syscall.O_DSYNC != 0}, 0, 0
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	child, errno := n.make(ctx, name, mode&^syscall.S_IFMT|syscall.S_IFREG, "", out)
	if errno == syscall.EEXIST && flags&syscall.O_EXCL == 0 {
		// Another sandbox made it first. This has the kernel look it up again and open it.
		errno = syscall.ESTALE
	}
	if errno != 0 {
		return nil, nil, 0, errno
	}
	file := child.Operations().(*node)
	file.dirty = true
	h, _, _ := file.Open(ctx, flags)
	return child, h, 0, 0
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	a, errno := n.call(volumewire.Request{Op: volumewire.OpRead, Offset: offset, Size: len(dest)}, nil)
	return fuse.ReadResultData(a.data), errno
}

func (n *node) Write(ctx context.Context, f fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	n.dirty = true
	_, errno := n.call(volumewire.Request{Op: volumewire.OpWrite, Offset: offset}, data)
	if h, ok := f.(*handle); ok && h.sync && errno == 0 {
		errno = n.Flush(ctx, f)
	}
	return uint32(len(data)), errno
}

// Flush runs at every close, which therefore returns only once the file is durable.
func (n *node) Flush(context.Context, fs.FileHandle) syscall.Errno {
	if !n.dirty || n.kept != "" {
		return 0
	}
	_, errno := n.call(volumewire.Request{Op: volumewire.OpSync}, nil)
	n.dirty = errno != 0
	return errno
}

func (n *node) Fsync(ctx context.Context, f fs.FileHandle, _ uint32) syscall.Errno {
	return n.Flush(ctx, f)
}

func (n *node) Release(context.Context, fs.FileHandle) syscall.Errno {
	if n.opens--; n.opens > 0 || n.kept == "" {
		return 0
	}
	return n.host.callToRemove(volumewire.Request{Op: volumewire.OpRemove, Path: n.kept})
}

// preserveIfOpen runs remove, which unlinks or replaces the child name. If that
// file is open it must stay usable, so remove is given a path to move it to.
func (n *node) preserveIfOpen(name string, remove func(keep volumewire.Name) syscall.Errno) syscall.Errno {
	child := n.GetChild(name)
	if child == nil || child.Operations().(*node).opens == 0 {
		return remove("")
	}
	_, errno := n.host.call(volumewire.Request{Op: volumewire.OpMake, Path: volumewire.KeptDir, Attr: volumewire.Attr{Mode: syscall.S_IFDIR | 0o700}}, nil)
	if errno != 0 && errno != syscall.EEXIST {
		// A full volume must still let its files be removed.
		return remove("")
	}
	keep := volumewire.Name(fmt.Sprintf("%s/%d-%x", volumewire.KeptDir, time.Now().UnixNano(), rand.Uint64()))
	errno = remove(keep)
	if errno == 0 {
		child.Operations().(*node).kept = keep
	}
	return errno
}
