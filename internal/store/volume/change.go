package volume

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
)

// locked runs fn, which may change the volume, with v.mu held.
func (v *Volume) locked(fn func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.changedAt = time.Now()
	return fn()
}

// permissions returns the bits of mode that a file of the given type may have.
func permissions(kind, mode uint32) uint32 {
	if kind == unix.S_IFDIR {
		return mode & 0o1777
	}
	return mode & 0o777
}

// make creates an empty file, a directory or a link to target. A directory or
// link is durable on return; a file, once it has been synced.
func (v *Volume) make(p place, attr volumewire.Attr, target string) error {
	kind := fileType(attr)
	err := v.locked(func() error {
		if _, err := p.stat(); err == nil {
			return unix.EEXIST
		}
		if err := v.takeRoom(blockSize); err != nil {
			return err
		}
		if err := v.charge(blockSize); err != nil {
			return err
		}
		if err := v.create(p, kind, target); err != nil {
			v.used -= blockSize
			return err
		}
		return setAttributes(p, kind, volumewire.Change{Mode: &attr.Mode, UID: &attr.UID, GID: &attr.GID})
	})
	if err != nil || kind == unix.S_IFREG {
		return err
	}
	return p.dir.Sync()
}

func (v *Volume) create(p place, kind uint32, target string) error {
	switch kind {
	case unix.S_IFREG:
		return unix.Mknodat(p.fd(), p.name, unix.S_IFREG|0o600, 0)
	case unix.S_IFLNK:
		return unix.Symlinkat(target, p.fd(), p.name)
	case unix.S_IFDIR:
		if depth, err := v.depth(p); err != nil {
			return err
		} else if depth >= maxDepth {
			return unix.ENAMETOOLONG
		}
		return unix.Mkdirat(p.fd(), p.name, 0o700)
	default:
		return unix.EPERM
	}
}

// setAttributes applies all of c but the size to the file of the given type at p.
//
// Precondition: the volume's mu has been held since the type was read, because
// chmod would follow a link that took the file's place.
func setAttributes(p place, kind uint32, c volumewire.Change) error {
	var errs []error
	if c.UID != nil || c.GID != nil {
		id := func(id *uint32) int {
			if id == nil {
				return -1
			}
			return int(*id)
		}
		errs = append(errs, unix.Fchownat(p.fd(), p.name, id(c.UID), id(c.GID), unix.AT_SYMLINK_NOFOLLOW))
	}
	if c.Mode != nil && kind != unix.S_IFLNK {
		errs = append(errs, unix.Fchmodat(p.fd(), p.name, permissions(kind, *c.Mode), 0))
	}
	if c.Atime != nil || c.Mtime != nil {
		moment := func(t *volumewire.Time) unix.Timespec {
			if t == nil {
				return unix.Timespec{Nsec: unix.UTIME_OMIT}
			}
			return unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)}
		}
		errs = append(errs, unix.UtimesNanoAt(p.fd(), p.name, []unix.Timespec{moment(c.Atime), moment(c.Mtime)}, unix.AT_SYMLINK_NOFOLLOW))
	}
	return errors.Join(errs...)
}

// change applies c durably.
func (v *Volume) change(p place, id uint64, c volumewire.Change) error {
	err := v.locked(func() error {
		attr, err := p.stat()
		if err != nil {
			return err
		}
		if id != 0 && attr.ID != id {
			return unix.ESTALE
		}
		if c.Size != nil {
			if err := v.edit(p, id, *c.Size, func(f *os.File) error { return f.Truncate(*c.Size) }); err != nil {
				return err
			}
		}
		return setAttributes(p, fileType(attr), c)
	})
	if err != nil {
		return err
	}
	return p.sync(0)
}

// write stores data at offset. It is durable once the file has been synced.
func (v *Volume) write(p place, id uint64, offset int64, data []byte) error {
	if offset < 0 || offset > maxFileSize {
		return unix.EFBIG
	}
	return v.locked(func() error {
		return v.edit(p, id, offset+int64(len(data)), func(f *os.File) error {
			// What lies before the next hole has its room already. Past the end, the seek fails.
			hole, _ := f.Seek(offset, unix.SEEK_HOLE)
			if err := v.takeRoom(offset + int64(len(data)) - max(hole, offset)); err != nil {
				return err
			}
			_, err := f.WriteAt(data, offset)
			return err
		})
	})
}

// edit runs fn on the file at p, if the quota has room for it to grow to size.
//
// Precondition: v.mu is held.
func (v *Volume) edit(p place, id uint64, size int64, fn func(*os.File) error) error {
	if size < 0 || size > maxFileSize {
		return unix.EFBIG
	}
	f, before, err := p.open(os.O_WRONLY, id)
	if err != nil {
		return err
	}
	defer f.Close()
	reserved := fileCost(max(size, before.Size))
	if err := v.charge(reserved - cost(before)); err != nil {
		return err
	}
	err = fn(f)
	after, statErr := statAt(f, "")
	if statErr == nil {
		v.used += cost(after) - reserved
	}
	return errors.Join(err, statErr)
}

// sync makes the file at p and its name durable.
func (p place) sync(id uint64) error {
	f, _, err := p.open(os.O_RDONLY, id)
	if errors.Is(err, unix.ELOOP) {
		return p.dir.Sync()
	} else if err != nil {
		return err
	}
	defer f.Close()
	return errors.Join(f.Sync(), p.dir.Sync())
}

// rename moves from to to, durably. A file that it replaces moves to keep, unless that is nil.
func (v *Volume) rename(from, to place, keep *place, noReplace bool) error {
	err := v.locked(func() error {
		moved, err := from.stat()
		if err != nil {
			return err
		}
		if fileType(moved) == unix.S_IFDIR {
			if err := v.checkDepth(from, to); err != nil {
				return err
			}
		}
		replaced, err := to.stat()
		replaces := err == nil && replaced.ID != moved.ID
		if replaces && noReplace {
			return unix.EEXIST
		}
		// A second name for a moment, so that no reader finds the first one missing.
		kept := replaces && keep != nil && unix.Linkat(to.fd(), to.name, keep.fd(), keep.name, 0) == nil
		if err := unix.Renameat(from.fd(), from.name, to.fd(), to.name); err != nil {
			if kept {
				_ = unix.Unlinkat(keep.fd(), keep.name, 0)
			}
			return err
		}
		if replaces && !kept {
			v.used -= cost(replaced)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(to.dir.Sync(), from.dir.Sync())
}

// checkDepth refuses to move a directory to where its deepest part would pass maxDepth.
func (v *Volume) checkDepth(from, to place) error {
	oldDepth, oldErr := v.depth(from)
	newDepth, newErr := v.depth(to)
	if err := errors.Join(oldErr, newErr); err != nil || newDepth <= oldDepth {
		return err
	}
	tree, err := measure(from)
	if err == nil && newDepth+tree.depth >= maxDepth {
		err = unix.ENAMETOOLONG
	}
	return err
}

// remove durably deletes what is at p: with recursive, a directory's content too.
func (v *Volume) remove(p place, recursive bool) error {
	if p.name == "." {
		return unix.EBUSY
	}
	if recursive {
		if err := v.empty(p); err != nil {
			return err
		}
	}
	if err := v.unlink(p); err != nil {
		return err
	}
	return p.dir.Sync()
}

func (v *Volume) unlink(p place) error {
	return v.locked(func() error {
		attr, err := p.stat()
		if err != nil {
			return err
		}
		flags := 0
		if fileType(attr) == unix.S_IFDIR {
			flags = unix.AT_REMOVEDIR
		}
		if err := unix.Unlinkat(p.fd(), p.name, flags); err != nil {
			return err
		}
		v.used -= cost(attr)
		return nil
	})
}

// empty deletes what is below p, if that is a directory.
func (v *Volume) empty(p place) error {
	err := p.each(func(child place) error {
		if err := v.empty(child); err != nil {
			return err
		}
		return v.unlink(child)
	})
	if errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}
