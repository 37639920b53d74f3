package guest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const (
	// Files up to smallFile are measured by reading them, up to maxGenerated:
	// those of /proc and /sys don't know their size.
	smallFile    = 4 << 10
	maxGenerated = 32 << 20
)

// openRegular opens a file for reading, and refuses a pipe or device without waiting on it.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		return nil, nil, at(path, syscall.ENOENT)
	case err != nil:
		return nil, nil, err
	case !info.Mode().IsRegular():
		return nil, nil, notRegular(path, info)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	if info, err = file.Stat(); err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func notRegular(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return wire.Errorf(wire.CodeInvalid, "%s is a directory", path)
	}
	return wire.Errorf(wire.CodeInvalid, "%s is not a regular file", path)
}

func (a *agent) read(s *session, args wire.Read) error {
	path, _, err := a.resolve(args.Path)
	if err != nil {
		return err
	}
	file, info, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	result := wire.ReadResult{Info: newDescriber().fromStat(path, info)}
	var content io.ReaderAt = file
	if info.Size() <= smallFile {
		// Only files such as /proc/kmsg can wait, and only they take a deadline.
		_ = file.SetReadDeadline(time.Now().Add(5 * time.Second))
		data, err := io.ReadAll(io.LimitReader(file, maxGenerated+1))
		if err != nil {
			return err
		}
		if len(data) > maxGenerated {
			return wire.Errorf(wire.CodeTooLarge, "%s has no size, and gave over %d bytes", path, maxGenerated)
		}
		content = bytes.NewReader(data)
		result.Info.Size = int64(len(data))
	}
	result.Offset, result.Length = args.Within(result.Info.Size)
	if holeBytes(info, result.Length) > wire.MaxHoleBytes {
		return tooSparse(path, info)
	}
	return s.sendData(result, func(w *wire.DataWriter) error {
		n, err := w.ReadFrom(io.NewSectionReader(content, result.Offset, result.Length))
		if err == nil && n < result.Length {
			return wire.Errorf(wire.CodeConflict, "%s shrank while it was being read", path)
		}
		return err
	})
}

func (a *agent) stat(_ *session, args wire.Path) (wire.FileInfo, error) {
	path, _, err := a.resolve(args)
	if err != nil {
		return wire.FileInfo{}, err
	}
	return newDescriber().describe(path)
}

// resolveDir is resolve for a directory that must exist.
func (a *agent) resolveDir(p wire.Path) (string, error) {
	dir, _, err := a.resolve(p)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		err = wire.Errorf(wire.CodeInvalid, "%s is not a directory", dir)
	}
	return dir, err
}

// relative returns the name of path within dir, which holds it.
func relative(dir, path string) string { return strings.TrimPrefix(path[len(dir):], "/") }

// maxListingBytes is the host's bound on a listing, less room for one entry.
const maxListingBytes = 60 << 20

func (a *agent) list(s *session, args wire.List) error {
	dir, err := a.resolveDir(args.Path)
	if err != nil {
		return err
	}
	d, entries, size := newDescriber(), 0, 0
	return s.sendData(none{}, func(w *wire.DataWriter) error {
		return walk(dir, func(path string, info fs.FileInfo) (bool, error) {
			line, err := json.Marshal(d.fromStat(path, info))
			if err != nil {
				return false, err
			}
			entries++
			size += len(line) + 1
			if entries > wire.MaxListEntries || size > maxListingBytes {
				return false, wire.Errorf(wire.CodeTooLarge, "%s holds too much to list: ask for less depth, or a subdirectory", dir)
			}
			_, err = w.Write(append(line, '\n'))
			return strings.Count(relative(dir, path), "/")+1 < args.Depth, err
		})
	})
}

// makeDirs makes dir and its parents. The new ones belong to owner.
func makeDirs(dir string, owner user) error {
	info, err := os.Stat(dir)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return wire.Errorf(wire.CodeInvalid, "%s exists and is not a directory", dir)
	case !vanished(err):
		return err
	}
	if err := makeDirs(filepath.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
			return nil
		}
		return err
	}
	return os.Lchown(dir, owner.uid, owner.gid)
}

func (a *agent) mkdir(_ *session, args wire.Path) (wire.FileInfo, error) {
	dir, owner, err := a.resolve(args)
	if err != nil {
		return wire.FileInfo{}, err
	}
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return wire.FileInfo{}, wire.Errorf(wire.CodeAlreadyExists, "the directory %s already exists", dir)
	}
	if err := makeDirs(dir, owner); err != nil {
		return wire.FileInfo{}, err
	}
	return newDescriber().describe(dir)
}

// resolveNamed is resolve for the calls that destroy, to which an empty path
// must not mean the working directory.
func (a *agent) resolveNamed(p wire.Path) (string, user, error) {
	path, u, err := a.resolve(p)
	if err == nil && (p.Path == "" || path == "/") {
		err = wire.Errorf(wire.CodeInvalid, "the path is empty or the root directory")
	}
	return path, u, err
}

func (a *agent) move(_ *session, args wire.Move) (wire.FileInfo, error) {
	from, owner, err := a.resolveNamed(args.Path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	to, _, err := a.resolveNamed(wire.Path{User: args.User, Path: args.To})
	if err != nil {
		return wire.FileInfo{}, err
	}
	d := newDescriber()
	if _, err := d.describe(from); err != nil {
		return wire.FileInfo{}, err
	}
	if strings.HasPrefix(to, from+"/") {
		return wire.FileInfo{}, wire.Errorf(wire.CodeInvalid, "%s can't be moved into itself", from)
	}
	if err := makeDirs(filepath.Dir(to), owner); err != nil {
		return wire.FileInfo{}, err
	}
	err = syscall.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		err = moveByCopy(from, to)
	}
	if err != nil {
		return wire.FileInfo{}, at(to, err)
	}
	return d.describe(to)
}

// moveByCopy moves between file systems, and the directories of the image that an overlay can't rename.
func moveByCopy(from, to string) error {
	staging := tempName(to, false)
	if err := os.Mkdir(staging, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(archiveTree(w, filepath.Dir(from), from, true)) }()
	if err := (&unpacker{root: staging}).unpack(r); err != nil {
		return err
	}
	if err := syscall.Rename(filepath.Join(staging, filepath.Base(from)), to); err != nil {
		return err
	}
	return os.RemoveAll(from)
}

func (a *agent) remove(_ *session, args wire.Path) (none, error) {
	path, _, err := a.resolveNamed(args)
	if err != nil {
		return none{}, err
	}
	if _, err := os.Lstat(path); vanished(err) {
		return none{}, at(path, syscall.ENOENT)
	}
	return none{}, os.RemoveAll(path)
}

func (a *agent) xattrs(_ *session, args wire.Xattrs) (wire.FileInfo, error) {
	path, _, err := a.resolve(args.Path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	if err := changeXattrs(target, args.XattrChange); err != nil {
		return wire.FileInfo{}, err
	}
	return newDescriber().describe(path)
}
