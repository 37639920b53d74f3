package guest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// describer turns files into [wire.FileInfo], with the account names of one moment.
type describer struct{ users, groups accountNames }

func newDescriber() describer {
	return describer{readAccountNames("/etc/passwd"), readAccountNames("/etc/group")}
}

func (d describer) describe(path string) (wire.FileInfo, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, syscall.ENOTDIR) {
		err = at(path, syscall.ENOENT)
	}
	if err != nil {
		return wire.FileInfo{}, err
	}
	return d.fromStat(path, info), nil
}

func (d describer) fromStat(path string, info fs.FileInfo) wire.FileInfo {
	stat := info.Sys().(*syscall.Stat_t)
	file := wire.FileInfo{
		Path: path, Name: filepath.Base(path), Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime().UTC(),
		UID: int(stat.Uid), GID: int(stat.Gid), Owner: d.users.name(int(stat.Uid)), Group: d.groups.name(int(stat.Gid)),
	}
	// JSON has no form for other years, and anyone can set them.
	if year := file.ModTime.Year(); year < 0 || year > 9999 {
		file.ModTime = file.ModTime.AddDate(min(max(year, 1), 9998)-year, 0, 0)
	}
	holder := path
	if resolved, err := resolveIfLink(path, file.Mode); resolved != path || err != nil {
		file.LinkTarget, _ = os.Readlink(path)
		if target, err := os.Stat(resolved); err == nil {
			file.ResolvedPath, file.ResolvedMode, holder = resolved, target.Mode(), resolved
		}
	}
	file.Xattrs = readXattrs(holder, "user.")
	return file
}

func resolveIfLink(path string, mode fs.FileMode) (string, error) {
	if mode&fs.ModeSymlink == 0 {
		return path, nil
	}
	return filepath.EvalSymlinks(path)
}

// readXattrs returns the attributes of path itself whose names begin with prefix.
func readXattrs(path, prefix string) map[string]string {
	var attrs map[string]string
	names, _ := readSized(func(buf []byte) (int, error) { return unix.Llistxattr(path, buf) })
	for name := range strings.SplitSeq(names, "\x00") {
		if name == "" || !strings.HasPrefix(name, prefix) || strings.Contains(name, ".overlay.") {
			continue
		}
		if value, ok := readSized(func(buf []byte) (int, error) { return unix.Lgetxattr(path, name, buf) }); ok {
			if attrs == nil {
				attrs = map[string]string{}
			}
			attrs[name] = value
		}
	}
	return attrs
}

// readSized calls read first for a size and then for that many bytes.
func readSized(read func([]byte) (int, error)) (string, bool) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return "", err == nil
	}
	buf := make([]byte, size)
	if size, err = read(buf); err != nil {
		return "", false
	}
	return string(buf[:size]), true
}

func changeXattrs(path string, change wire.XattrChange) error {
	if change.ClearPrefix != "" {
		for name := range readXattrs(path, change.ClearPrefix) {
			if err := unix.Lremovexattr(path, name); err != nil {
				return at(path, err)
			}
		}
	}
	for name, value := range change.Set {
		if err := unix.Lsetxattr(path, name, []byte(value), 0); err != nil {
			return at(path, err)
		}
	}
	return nil
}

// vanished reports whether err means that a file went away while it was being visited.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ESRCH)
}

// walk visits what dir holds in lexical order, depth first, and enters the
// directories for which visit says so. It passes over files that vanish and
// writes in progress.
func walk(dir string, visit func(path string, info fs.FileInfo) (enter bool, err error)) error {
	return walkExcept(dir, nil, visit)
}

// walkExcept is walk that does not so much as stat the paths in skip: a volume
// that no host serves would never answer.
func walkExcept(dir string, skip pathSet, visit func(path string, info fs.FileInfo) (enter bool, err error)) error {
	names, err := readNames(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if strings.HasPrefix(name, tempPrefix) || skip[path] {
			continue
		}
		if err := checkDepth(path); err != nil {
			return err
		}
		info, err := lstat(path)
		enter := false
		if err == nil {
			enter, err = visit(path, info)
		}
		if err == nil && enter && info.IsDir() {
			err = walkExcept(path, skip, visit)
		}
		if err != nil && !vanished(err) {
			return err
		}
	}
	return nil
}
