package hostfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Clone makes the new file to a copy of from, with mode 0600. The two share
// their blocks where the file system can do so. Holes stay holes.
func Clone(from, to string) (err error) {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) != nil {
		err = copySparse(dst, src)
	}
	if err = errors.Join(err, dst.Close()); err != nil {
		_ = os.Remove(to)
		return fmt.Errorf("copy %s: %w", from, err)
	}
	return nil
}

func copySparse(dst, src *os.File) error {
	info, err := src.Stat()
	if err != nil {
		return err
	}
	if err := dst.Truncate(info.Size()); err != nil {
		return err
	}
	return EachExtent(src, func(offset, length int64) error {
		for _, f := range []*os.File{src, dst} {
			if _, err := f.Seek(offset, io.SeekStart); err != nil {
				return err
			}
		}
		_, err := io.CopyN(dst, src, length)
		return err
	})
}

// EachExtent calls visit for each range of f that is not a hole, in order. It moves f's offset.
func EachExtent(f *os.File, visit func(offset, length int64) error) error {
	var end int64
	for {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := visit(start, end-start); err != nil {
			return err
		}
	}
}

// Share gives the file from, which never changes, the second name to. One
// file has one page cache, so a link is better than a clone where it can be had.
func Share(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return Clone(from, to)
}

// CreateSparse makes a new file of the given size that is all one hole.
func CreateSparse(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = f.Truncate(size)
	return errors.Join(err, f.Close())
}

// CanReflink reports whether files in dir can share blocks.
func CanReflink(dir string) bool {
	var files [2]int
	for i := range files {
		fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return false
		}
		defer unix.Close(fd)
		files[i] = fd
	}
	return unix.IoctlFileClone(files[0], files[1]) == nil
}
