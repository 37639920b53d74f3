// Package hostfs removes trees of the host's files without entering a mount.
package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrMounted is why a mount point was left alone, with all that is in it.
var ErrMounted = errors.New("something is mounted here")

// RemoveAll is [os.RemoveAll] that stops at mount points, path itself and bind
// mounts included. It removes all else, and returns the first error.
func RemoveAll(path string) error {
	if path == "" {
		return nil
	}
	return remove(unix.AT_FDCWD, filepath.Clean(path), path)
}

// remove deletes the entry name of the directory parent. path is for errors.
func remove(parent int, name, path string) error {
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		// The kernel says that a directory is a mount point before it says that it has entries.
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		if err := empty(parent, name, path); err != nil {
			return err
		}
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.EBUSY) {
		err = ErrMounted
	}
	return failure(path, err)
}

func empty(parent int, name, path string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return failure(path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	entries, err := dir.Readdirnames(-1)
	first := failure(path, err)
	for _, entry := range entries {
		if err := remove(fd, entry, filepath.Join(path, entry)); first == nil {
			first = err
		}
	}
	return first
}

// failure is nil for a file that is gone, whoever removed it.
func failure(path string, err error) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return &fs.PathError{Op: "remove", Path: path, Err: err}
}
