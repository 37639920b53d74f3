package volumefs

import (
	"context"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
)

const blockSize = 4096

// node is a file, directory or link. The server is single-threaded, so it needs no lock.
type node struct {
	fs.Inode
	host *host
	// id is the host's for the file, and zero for the top directory.
	id uint64
	// opens counts the open handles.
	opens int
	// kept is where a file lives on that was removed while open.
	kept volumewire.Name
	// dirty is set while the file has changes that are not durable.
	dirty bool
}

var (
	_ fs.NodeLookuper   = (*node)(nil)
	_ fs.NodeGetattrer  = (*node)(nil)
	_ fs.NodeSetattrer  = (*node)(nil)
	_ fs.NodeReaddirer  = (*node)(nil)
	_ fs.NodeReadlinker = (*node)(nil)
	_ fs.NodeStatfser   = (*node)(nil)
	_ fs.NodeMkdirer    = (*node)(nil)
	_ fs.NodeMknoder    = (*node)(nil)
	_ fs.NodeSymlinker  = (*node)(nil)
	_ fs.NodeLinker     = (*node)(nil)
	_ fs.NodeRmdirer    = (*node)(nil)
	_ fs.NodeUnlinker   = (*node)(nil)
	_ fs.NodeRenamer    = (*node)(nil)
)

func (n *node) childPath(name string) volumewire.Name {
	return volumewire.Name(path.Join(n.Path(nil), name))
}

// call makes a request about n itself.
func (n *node) call(request volumewire.Request, data []byte) (answer, syscall.Errno) {
	request.ID, request.Path = n.id, n.kept
	if n.kept == "" {
		request.Path = n.childPath("")
	}
	a, errno := n.host.call(request, data)
	if errno == syscall.ENOENT {
		errno = syscall.ESTALE
	}
	return a, errno
}

func fillAttr(out *fuse.Attr, attr volumewire.Attr) {
	*out = fuse.Attr{
		Ino: attr.ID, Mode: attr.Mode, Nlink: 1, Owner: fuse.Owner{Uid: attr.UID, Gid: attr.GID},
		Size: uint64(attr.Size), Blocks: uint64(attr.Size+511) / 512, Blksize: 128 << 10,
		Atime: uint64(attr.Atime.Sec), Atimensec: attr.Atime.Nsec,
		Mtime: uint64(attr.Mtime.Sec), Mtimensec: attr.Mtime.Nsec,
		Ctime: uint64(attr.Ctime.Sec), Ctimensec: attr.Ctime.Nsec,
	}
}

func (n *node) newChild(ctx context.Context, attr volumewire.Attr, out *fuse.EntryOut) *fs.Inode {
	fillAttr(&out.Attr, attr)
	return n.NewInode(ctx, &node{host: n.host, id: attr.ID}, fs.StableAttr{Mode: attr.Mode & syscall.S_IFMT, Ino: attr.ID})
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	a, errno := n.host.call(volumewire.Request{Op: volumewire.OpStat, Path: n.childPath(name)}, nil)
	if errno != 0 {
		return nil, errno
	}
	return n.newChild(ctx, a.Attr, out), 0
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	a, errno := n.call(volumewire.Request{Op: volumewire.OpStat}, nil)
	fillAttr(&out.Attr, a.Attr)
	return errno
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	var change volumewire.Change
	if mode, ok := in.GetMode(); ok {
		change.Mode = &mode
	}
	if uid, ok := in.GetUID(); ok {
		change.UID = &uid
	}
	if gid, ok := in.GetGID(); ok {
		change.GID = &gid
	}
	if size, ok := in.GetSize(); ok {
		change.Size = new(int64(size))
	}
	if at, ok := in.GetATime(); ok {
		change.Atime = &volumewire.Time{Sec: at.Unix(), Nsec: uint32(at.Nanosecond())}
	}
	if at, ok := in.GetMTime(); ok {
		change.Mtime = &volumewire.Time{Sec: at.Unix(), Nsec: uint32(at.Nanosecond())}
	}
	a, errno := n.call(volumewire.Request{Op: volumewire.OpChange, Change: change}, nil)
	fillAttr(&out.Attr, a.Attr)
	return errno
}

func (n *node) list() ([]volumewire.Entry, syscall.Errno) {
	var all []volumewire.Entry
	var cookie int64
	for {
		a, errno := n.call(volumewire.Request{Op: volumewire.OpList, Offset: cookie}, nil)
		if len(a.Entries) == 0 {
			return all, errno
		}
		all = append(all, a.Entries...)
		cookie = a.Next
	}
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	all, errno := n.list()
	entries := []fuse.DirEntry{{Name: ".", Mode: syscall.S_IFDIR}, {Name: "..", Mode: syscall.S_IFDIR}}
	for _, entry := range all {
		entries = append(entries, fuse.DirEntry{Name: string(entry.Name), Ino: entry.ID, Mode: entry.Mode})
	}
	return fs.NewListDirStream(entries), errno
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	a, errno := n.call(volumewire.Request{Op: volumewire.OpReadlink}, nil)
	return a.data, errno
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	a, errno := n.host.call(volumewire.Request{Op: volumewire.OpUsage}, nil)
	total, free := uint64(a.Quota/blockSize), uint64(max(a.Quota-a.Used, 0)/blockSize)
	*out = fuse.StatfsOut{Bsize: blockSize, Frsize: blockSize, NameLen: 255, Blocks: total, Bfree: free, Bavail: free, Files: total, Ffree: free}
	return errno
}

// make creates a child that belongs to the caller.
func (n *node) make(ctx context.Context, name string, mode uint32, target string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	caller, _ := fuse.FromContext(ctx)
	a, errno := n.host.call(volumewire.Request{
		Op: volumewire.OpMake, Path: n.childPath(name), Target: volumewire.Name(target),
		Attr: volumewire.Attr{Mode: mode, UID: caller.Uid, GID: caller.Gid},
	}, nil)
	if errno == syscall.EEXIST && a.repeated {
		return n.Lookup(ctx, name, out)
	}
	if errno != 0 {
		return nil, errno
	}
	return n.newChild(ctx, a.Attr, out), 0
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, mode|syscall.S_IFDIR, "", out)
}

func (n *node) Mknod(ctx context.Context, name string, mode, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, mode, "", out)
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, syscall.S_IFLNK|0o777, target, out)
}

// Link fails as on other file systems with no hard links, so that programs fall back to copying.
func (*node) Link(context.Context, fs.InodeEmbedder, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EPERM
}

// callToRemove makes a request that removes a name. If the request had to be repeated, a missing name counts as success.
func (h *host) callToRemove(request volumewire.Request) syscall.Errno {
	a, errno := h.call(request, nil)
	if errno == syscall.ENOENT && a.repeated {
		return 0
	}
	return errno
}

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	return n.host.callToRemove(volumewire.Request{Op: volumewire.OpRemove, Path: n.childPath(name)})
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.preserveIfOpen(name, func(keep volumewire.Name) syscall.Errno {
		request := volumewire.Request{Op: volumewire.OpRemove, Path: n.childPath(name)}
		if keep != "" {
			request.Op, request.Target = volumewire.OpRename, keep
		}
		return n.host.callToRemove(request)
	})
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	if flags&^unix.RENAME_NOREPLACE != 0 {
		return syscall.EINVAL
	}
	to := newParent.(*node)
	return to.preserveIfOpen(newName, func(keep volumewire.Name) syscall.Errno {
		return n.host.callToRemove(volumewire.Request{
			Op: volumewire.OpRename, Path: n.childPath(name), Target: to.childPath(newName), Keep: keep, NoReplace: flags != 0,
		})
	})
}
