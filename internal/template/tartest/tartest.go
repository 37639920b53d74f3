// Package tartest makes tar archives for tests.
package tartest

import (
	"archive/tar"
	"bytes"
	"time"
)

// ModTime is the time of every entry.
var ModTime = time.Unix(1_700_000_000, 0)

// Entry is a header, and the content of a regular file.
type Entry struct {
	tar.Header
	Content string
}

func entry(kind byte, name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: kind, Name: name, Mode: mode, ModTime: ModTime}}
}

// File returns a regular file of mode 0644.
func File(name, content string) Entry {
	e := entry(tar.TypeReg, name, 0o644)
	e.Size, e.Content = int64(len(content)), content
	return e
}

// Dir returns a directory of mode 0755.
func Dir(name string) Entry { return entry(tar.TypeDir, name+"/", 0o755) }

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	e := entry(tar.TypeSymlink, name, 0o777)
	e.Linkname = target
	return e
}

// Hardlink returns a hard link.
func Hardlink(name, target string) Entry {
	e := entry(tar.TypeLink, name, 0o644)
	e.Linkname = target
	return e
}

// Special returns a device or a FIFO.
func Special(kind byte, name string) Entry { return entry(kind, name, 0o666) }

// WithMode returns e with another mode.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// WithOwner returns e with another owner.
func (e Entry) WithOwner(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// WithXattr returns e with one extended attribute.
func (e Entry) WithXattr(name, value string) Entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
	return e
}

// Tar returns the archive of entries. It panics if tar can't hold one.
func Tar(entries ...Entry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		if err := w.WriteHeader(&e.Header); err != nil {
			panic(err)
		}
		_, _ = w.Write([]byte(e.Content))
	}
	_ = w.Close()
	return archive.Bytes()
}
