package guest

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// A file is written under a name with tempPrefix, which listings and watchers
// hide. The name tells a watcher whether the file is new.
const (
	tempPrefix    = ".brig-write-"
	newFilePrefix = tempPrefix + "new-"
)

const permissionBits = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky

// tempName returns an unused name beside path.
func tempName(path string, replaces bool) string {
	prefix := newFilePrefix
	if replaces {
		prefix = tempPrefix
	}
	return filepath.Join(filepath.Dir(path), fmt.Sprintf("%s%x", prefix, rand.Uint64()))
}

// replaceFile puts at path the new file that fill writes, or leaves path as it was.
func replaceFile(path string, replaces bool, fill func(*os.File) error) (err error) {
	file, err := os.OpenFile(tempName(path, replaces), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return at(path, err)
	}
	defer func() {
		if err != nil {
			file.Close()
			_ = syscall.Unlink(file.Name())
			err = at(path, err)
		}
	}()
	if err := fill(file); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return syscall.Rename(file.Name(), path)
}

// followLinks returns the file that a write to path lands in, and its metadata if it exists.
func followLinks(path string) (string, fs.FileInfo, error) {
	for range 40 {
		info, err := os.Lstat(path)
		if vanished(err) {
			return path, nil, nil
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return path, info, err
		}
		target, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		if !filepath.IsAbs(target) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", nil, err
			}
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return "", nil, at(path, syscall.ELOOP)
}

func (a *agent) write(args wire.Write, content io.Reader) (wire.FileInfo, error) {
	path, owner, err := a.resolve(args.Path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	target, old, err := followLinks(path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	mode, uid, gid := fs.FileMode(0o644), owner.uid, owner.gid
	var kept wire.XattrChange
	switch {
	case old == nil:
		if err := makeDirs(filepath.Dir(target), owner); err != nil {
			return wire.FileInfo{}, err
		}
	case !old.Mode().IsRegular():
		return wire.FileInfo{}, notRegular(path, old)
	default:
		// New content does not inherit the old one's privileges.
		mode = old.Mode().Perm()
		kept.Set = readXattrs(target, "user.")
		if stat := old.Sys().(*syscall.Stat_t); args.User == "" {
			uid, gid = int(stat.Uid), int(stat.Gid)
		}
	}
	if args.Mode != 0 {
		mode = args.Mode & permissionBits
	}
	err = replaceFile(target, old != nil, func(file *os.File) error {
		// gVisor writes a few large, aligned pieces of a file much faster than many ragged ones.
		if _, err := wire.Copy(file, wire.Whole{Reader: content}); err != nil {
			return err
		}
		if err := file.Chown(uid, gid); err != nil {
			return err
		}
		if err := file.Chmod(mode); err != nil {
			return err
		}
		if err := changeXattrs(file.Name(), kept); err != nil {
			return err
		}
		if err := changeXattrs(file.Name(), args.Xattrs); err != nil {
			return err
		}
		return file.Sync()
	})
	if err != nil {
		return wire.FileInfo{}, err
	}
	if err := a.sync(filepath.Dir(target), syscall.Fsync); err != nil {
		return wire.FileInfo{}, err
	}
	return newDescriber().describe(path)
}

// flush leaves other mounts alone: one whose FUSE server is stuck would hang it.
func (a *agent) flush(*session, none) (none, error) { return none{}, a.sync("/", unix.Syncfs) }

// sync calls flush on a directory, if the sandbox has a disk that outlives it.
func (a *agent) sync(dir string, flush func(fd int) error) error {
	if a.kernel == gvisor {
		return nil
	}
	fd, err := syscall.Open(dir, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return at(dir, err)
	}
	defer syscall.Close(fd)
	return at(dir, flush(fd))
}
