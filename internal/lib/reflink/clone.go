// Package reflink makes files that share blocks, and finds out which blocks files share.
// Where the file system can't clone, it copies, and finds nothing shared.
package reflink

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Range is a run of bytes in a file, or on a device.
type Range struct{ Start, End int64 }

// Clone makes the new file to a copy of from, with mode 0600. Holes stay holes.
func Clone(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	return CloneFile(src, to)
}

// CloneFile is [Clone] of an open file, whose offset it may move.
func CloneFile(src *os.File, to string) error {
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())); unsupported(err) {
		err = copySparse(dst, src)
	}
	if err = errors.Join(err, dst.Close()); err != nil {
		_ = os.Remove(to)
		return fmt.Errorf("copy %s: %w", src.Name(), err)
	}
	return nil
}

// CloneRange puts a range of src at offset in dst. It may move both files' offsets.
func CloneRange(dst *os.File, offset int64, src *os.File, r Range) error {
	err := unix.IoctlFileCloneRange(int(dst.Fd()), &unix.FileCloneRange{
		Src_fd: int64(src.Fd()), Src_offset: uint64(r.Start), Src_length: uint64(r.End - r.Start), Dest_offset: uint64(offset),
	})
	if unsupported(err) {
		return copyRange(dst, offset, src, r)
	}
	return os.NewSyscallError("clone", err)
}

// unsupported reports whether a clone failed for where the files are, and not for a fault of the disk.
func unsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTTY)
}

func copyRange(dst *os.File, offset int64, src *os.File, r Range) error {
	if _, err := src.Seek(r.Start, io.SeekStart); err != nil {
		return err
	}
	if _, err := dst.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(dst, src, r.End-r.Start)
	return err
}

func copySparse(dst, src *os.File) error {
	info, err := src.Stat()
	if err != nil {
		return err
	}
	if err := dst.Truncate(info.Size()); err != nil {
		return err
	}
	for offset := int64(0); ; {
		data, found, err := NextData(src, offset)
		if !found {
			return err
		}
		if err := copyRange(dst, data.Start, src, data); err != nil {
			return err
		}
		offset = data.End
	}
}

// NextData returns the first range of f at or after offset that is not a hole, if there is one. It moves f's offset.
func NextData(f *os.File, offset int64) (data Range, found bool, err error) {
	data.Start, err = f.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return Range{}, false, nil
	}
	if err == nil {
		data.End, err = f.Seek(data.Start, unix.SEEK_HOLE)
	}
	return data, err == nil, err
}

// Supported reports whether files in dir can share blocks.
func Supported(dir string) bool {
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
