package guest

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/lib/exclude"
)

// xattrRecord begins the name of the tar record that holds an extended attribute.
const xattrRecord = "SCHILY.xattr."

// archiver writes files to a tar.
type archiver struct {
	*tar.Writer
	// exact keeps hard links, extended attributes and fractions of seconds.
	exact bool
	// linked names the first entry of each file that has several links.
	linked map[[2]uint64]string
	// holes counts the bytes of sparse files that have been written as zeros.
	holes int64
}

func newArchiver(w io.Writer, exact bool) *archiver {
	return &archiver{Writer: tar.NewWriter(w), exact: exact, linked: map[[2]uint64]string{}}
}

var tarTypes = map[fs.FileMode]byte{
	0:                                 tar.TypeReg,
	fs.ModeDir:                        tar.TypeDir,
	fs.ModeSymlink:                    tar.TypeSymlink,
	fs.ModeNamedPipe:                  tar.TypeFifo,
	fs.ModeDevice:                     tar.TypeBlock,
	fs.ModeDevice | fs.ModeCharDevice: tar.TypeChar,
}

// add writes the file at path under name. It leaves out sockets, and writes
// nothing if the file has vanished.
func (w *archiver) add(path, name string, info fs.FileInfo) error {
	return withShortPath(path, func(short string) error { return w.addShort(short, name, info) })
}

func (w *archiver) addShort(path, name string, info fs.FileInfo) (err error) {
	kind, ok := tarTypes[info.Mode().Type()]
	if !ok {
		return nil
	}
	var file *os.File
	if kind == tar.TypeReg {
		if file, info, err = openRegular(path); err != nil {
			return err
		}
		defer file.Close()
	}
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{
		Typeflag: kind, Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: info.ModTime().Truncate(time.Second),
	}
	switch inode := [2]uint64{stat.Dev, stat.Ino}; {
	case kind == tar.TypeDir:
		header.Name += "/"
	case kind == tar.TypeSymlink:
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	case kind != tar.TypeReg:
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	case w.linked[inode] != "":
		header.Typeflag, header.Linkname = tar.TypeLink, w.linked[inode]
	default:
		header.Size = info.Size()
		w.holes += holeBytes(info, info.Size())
		if w.holes > wire.MaxHoleBytes {
			return tooSparse(name, info)
		}
		if w.exact && stat.Nlink > 1 {
			w.linked[inode] = name
		}
	}
	if w.exact {
		header.Format, header.ModTime, header.PAXRecords = tar.FormatPAX, info.ModTime(), map[string]string{}
		for attr, value := range readXattrs(path, "") {
			if !strings.Contains(attr, "=") {
				header.PAXRecords[xattrRecord+attr] = value
			}
		}
	}
	if err := w.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	// A file that shrinks meanwhile is padded, as tar itself does.
	_, err = wire.Copy(w, io.LimitReader(io.MultiReader(file, zeros{}), header.Size))
	return err
}

// holeBytes returns how many of length bytes of a file are holes, at the least.
func holeBytes(info fs.FileInfo, length int64) int64 {
	return max(length-info.Sys().(*syscall.Stat_t).Blocks*512, 0)
}

func tooSparse(name string, info fs.FileInfo) error {
	return wire.Errorf(wire.CodeTooLarge, "%.200q is a sparse file of %d GiB, and one transfer can carry %d GiB of holes: remove it, or pack it with `tar --sparse`",
		name, info.Size()>>30, wire.MaxHoleBytes>>30)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// archiveTree writes a tar of path and all in it, with names relative to base, which has no entry itself.
func archiveTree(out io.Writer, base, path string, exact bool, excluded ...string) error {
	w := newArchiver(out, exact)
	visit := func(path string, info fs.FileInfo) (bool, error) {
		if exclude.Matches(excluded, "/"+relative(base, path)) {
			return false, nil
		}
		return true, w.add(path, relative(base, path), info)
	}
	info, err := os.Lstat(path)
	if err == nil && path != base {
		_, err = visit(path, info)
	}
	if err == nil && (path == base || info.IsDir()) {
		err = walk(path, visit)
	}
	if err != nil {
		return err
	}
	return w.Close()
}

func (a *agent) readTar(s *session, args wire.ReadTar) error {
	path, _, err := a.resolve(args.Path)
	if err != nil {
		return err
	}
	if _, err := newDescriber().describe(path); err != nil {
		return err
	}
	base := filepath.Dir(path)
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		base = path
	}
	return s.sendData(none{}, func(w *wire.DataWriter) error { return archiveTree(w, base, path, false, args.Exclude...) })
}

func (a *agent) writeTar(args wire.Path, archive io.Reader) (none, error) {
	dir, owner, err := a.resolve(args)
	if err != nil {
		return none{}, err
	}
	if err := makeDirs(dir, owner); err != nil {
		return none{}, err
	}
	if err := (&unpacker{root: dir, owner: &owner}).unpack(archive); err != nil {
		return none{}, err
	}
	return none{}, a.sync(dir, unix.Syncfs)
}
