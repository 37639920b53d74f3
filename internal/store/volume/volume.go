package volume

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// DefaultOwner is the uid and gid of the usual user of a sandbox.
	DefaultOwner = 1000
	// blockSize is the unit of the quota. Every name costs one, besides its content.
	blockSize = 4096
	// maxDepth bounds the descriptors and the stack that walking a volume takes.
	maxDepth   = 128
	maxPathLen = 4096
	// maxFileSize keeps sums of sizes far from overflow.
	maxFileSize = 1 << 50
)

// Volume is the files of one volume. It is safe for concurrent use. Its
// unexported methods fail with Linux's error numbers.
type Volume struct {
	dir string
	// root is set once, by load.
	root *os.Root
	// charged has the owner that the volume's growth is charged to.
	charged context.Context

	// mu is held from looking at a file to changing it, but never across a sync.
	mu          sync.Mutex
	used, quota int64 // guarded by mu
	// changedAt is no earlier than the last change.
	changedAt time.Time // guarded by mu
}

// Precondition: v.mu is held.
func (v *Volume) load() error {
	root, err := os.OpenRoot(filepath.Join(v.dir, filesDir))
	if err != nil {
		return err
	}
	incoming := filepath.Join(v.dir, incomingDir)
	var tree subtree
	var self volumewire.Attr
	top, err := root.Open(".")
	if err == nil {
		defer top.Close()
		tree, err = measure(place{path: ".", dir: top, name: "."})
	}
	if err == nil {
		self, err = statAt(top, "")
	}
	if err = errors.Join(err, hostfs.RemoveAll(incoming), os.Mkdir(incoming, 0o700)); err != nil {
		root.Close()
		return err
	}
	v.root, v.used, v.changedAt = root, tree.cost, time.Unix(max(tree.changed, self.Ctime.Sec)+1, 0)
	return nil
}

// Usage returns the bytes counted against the quota, and the quota.
func (v *Volume) Usage() (used, quota int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.used, v.quota
}

// SetQuota changes the quota. One below the volume's use only stops its growth.
func (v *Volume) SetQuota(mib int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.quota = mib << 20
}

// charge counts more bytes against the quota, or fewer.
//
// Precondition: v.mu is held.
func (v *Volume) charge(bytes int64) error {
	if bytes > 0 && bytes > v.quota-v.used {
		return unix.EDQUOT
	}
	v.used += bytes
	return nil
}

// takeRoom allows the volume to take more of the host's disk.
func (v *Volume) takeRoom(bytes int64) error {
	if bytes > 0 && sandbox.CodeOf(budget.ChargeDisk(v.charged, bytes)) == sandbox.CodeDiskFull {
		return unix.ENOSPC
	}
	return nil
}

// fileCost is what a file of some size counts for. Holes count as data.
func fileCost(size int64) int64 { return blockSize + (size+blockSize-1)/blockSize*blockSize }

func cost(attr volumewire.Attr) int64 {
	if fileType(attr) != unix.S_IFREG {
		return blockSize
	}
	return fileCost(attr.Size)
}

func fileType(attr volumewire.Attr) uint32 { return attr.Mode & unix.S_IFMT }

// subtree sums up what is below a directory.
type subtree struct {
	cost int64
	// depth is how many levels of directories there are.
	depth int
	// changed is the newest change time, in Unix seconds.
	changed int64
}

func measure(dir place) (subtree, error) {
	var tree subtree
	err := dir.each(func(child place) error {
		attr, err := child.stat()
		tree.cost, tree.changed = tree.cost+cost(attr), max(tree.changed, attr.Ctime.Sec)
		if err != nil || fileType(attr) != unix.S_IFDIR {
			return err
		}
		below, err := measure(child)
		tree = subtree{tree.cost + below.cost, max(tree.depth, below.depth+1), max(tree.changed, below.changed)}
		return err
	})
	return tree, err
}

// place is a name in an open directory of the volume. Calls on it can't be led elsewhere.
type place struct {
	// path is clean and relative to the volume.
	path string
	dir  *os.File
	// name has no slash and is not "..". It is "." for the volume itself.
	name string
}

func cleanPath(p string) (string, error) {
	if len(p) > maxPathLen {
		return "", unix.ENAMETOOLONG
	}
	if strings.ContainsRune(p, 0) {
		return "", unix.EINVAL
	}
	p = path.Clean(strings.TrimLeft(p, "/"))
	if !filepath.IsLocal(p) {
		return "", unix.EXDEV
	}
	return p, nil
}

// locate opens the directory that holds p. The caller closes the place.
func (v *Volume) locate(p string) (place, error) {
	p, err := cleanPath(p)
	if err != nil {
		return place{}, err
	}
	dir, err := v.root.OpenFile(path.Dir(p), os.O_RDONLY|unix.O_DIRECTORY, 0)
	return place{path: p, dir: dir, name: path.Base(p)}, err
}

func (p place) close()  { p.dir.Close() }
func (p place) fd() int { return int(p.dir.Fd()) }

func (p place) stat() (volumewire.Attr, error) { return statAt(p.dir, p.name) }

// open opens what is at p, unless it is a link, or is not the file with the given nonzero id.
func (p place) open(flags int, id uint64) (*os.File, volumewire.Attr, error) {
	fd, err := unix.Openat(p.fd(), p.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, volumewire.Attr{}, err
	}
	f := os.NewFile(uintptr(fd), p.path)
	attr, err := statAt(f, "")
	if err == nil && id != 0 && attr.ID != id {
		err = unix.ESTALE
	}
	if err != nil {
		f.Close()
		return nil, attr, err
	}
	return f, attr, nil
}

// each visits what is in the directory at p, passing over whatever is removed
// meanwhile. It fails with ENOTDIR for a file or a link.
func (p place) each(visit func(place) error) error {
	dir, _, err := p.open(os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(place{path.Join(p.path, name), dir, name}); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
	}
}

// depth returns how many directories lie between the volume's top and p. Links
// in p's path make its text no guide.
func (v *Volume) depth(p place) (int, error) {
	top, err := v.root.Stat(".")
	if err != nil {
		return 0, err
	}
	up := "."
	for depth := range maxDepth + 1 {
		var st unix.Stat_t
		if err := unix.Fstatat(p.fd(), up, &st, 0); err != nil {
			return 0, err
		}
		if st.Ino == top.Sys().(*syscall.Stat_t).Ino {
			return depth, nil
		}
		up += "/.."
	}
	return 0, unix.ENAMETOOLONG
}

// statAt describes name in dir without following it, or dir itself if name is empty.
func statAt(dir *os.File, name string) (volumewire.Attr, error) {
	var st unix.Statx_t
	err := unix.Statx(int(dir.Fd()), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	moment := func(t unix.StatxTimestamp) volumewire.Time { return volumewire.Time{Sec: t.Sec, Nsec: t.Nsec} }
	return volumewire.Attr{
		// File systems reuse inode numbers at once, so the time of birth is mixed in.
		ID:   (st.Ino ^ uint64(st.Btime.Sec*1e9+int64(st.Btime.Nsec))*0x9e3779b97f4a7c15) &^ (1 << 63),
		Mode: uint32(st.Mode), UID: st.Uid, GID: st.Gid, Size: int64(st.Size),
		Atime: moment(st.Atime), Mtime: moment(st.Mtime), Ctime: moment(st.Ctime),
	}, err
}

// errnoOf returns the error number that reports err to a guest.
func errnoOf(err error) unix.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	if errors.Is(err, os.ErrClosed) {
		return unix.ESTALE
	}
	// The one other failure of an os.Root is a link that leads out of it.
	if _, ok := errors.AsType[*os.PathError](err); ok {
		return unix.EXDEV
	}
	return unix.EIO
}
