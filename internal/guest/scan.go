package guest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// ioctlOpenUpper, on a directory of an overlay, returns a descriptor of its upper layer. brig adds it to gVisor.
const ioctlOpenUpper = 0x62726967

// scanner writes the records of a scan.
type scanner struct {
	out     io.Writer
	foreign pathSet
	scope   wire.Scope
	record  []byte
}

func (a *agent) scan(s *session, _ none) error {
	return sendScan(s, wire.Scope{}, func(sc *scanner) error { return sc.walkMerged("/") })
}

// scanChanges reads the overlay's upper layer, which has only what differs from the template.
func (a *agent) scanChanges(s *session, scope wire.Scope) error {
	upper, err := a.openUpper()
	if err != nil {
		return wire.Errorf(wire.CodeUnsupported, "the root's upper layer can't be opened: %v", err)
	}
	defer upper.Close()
	return sendScan(s, scope, func(sc *scanner) error { return sc.walkUpper(upper, "/") })
}

func sendScan(s *session, scope wire.Scope, walk func(*scanner) error) error {
	foreign, err := foreignPaths()
	if err != nil {
		return err
	}
	return s.sendData(none{}, func(w *wire.DataWriter) error { return walk(&scanner{out: w, foreign: foreign, scope: scope}) })
}

func (a *agent) openUpper() (*os.Root, error) {
	upper := a.upper
	if upper == nil {
		root, err := os.Open("/")
		if err != nil {
			return nil, err
		}
		defer root.Close()
		fd, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), ioctlOpenUpper, 0)
		if errno != 0 {
			return nil, errno
		}
		upper = os.NewFile(fd, "upper")
		defer upper.Close()
	}
	return os.OpenRoot("/proc/self/fd/" + strconv.Itoa(int(upper.Fd())))
}

// walkMerged reports all below dir, as programs see it.
func (sc *scanner) walkMerged(dir string) error {
	return walkExcept(dir, sc.foreign, func(path string, info fs.FileInfo) (bool, error) {
		if !sc.scope.Reaches(path) {
			return false, nil
		}
		return true, sc.report(path, info, func() (string, error) { return readlink(path) })
	})
}

// walkUpper reports what the upper layer has in dir, which is at path.
func (sc *scanner) walkUpper(dir *os.Root, path string) error {
	file, err := dir.Open(".")
	if err != nil {
		return err
	}
	names, err := file.Readdirnames(-1)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		below := filepath.Join(path, name)
		if strings.HasPrefix(name, tempPrefix) || sc.foreign[below] || !sc.scope.Reaches(below) {
			continue
		}
		if err := checkDepth(below); err != nil {
			return err
		}
		if err := sc.visitUpper(dir, name, below); err != nil && !vanished(err) {
			return err
		}
	}
	return nil
}

func (sc *scanner) visitUpper(parent *os.Root, name, path string) error {
	info, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	whiteout := info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
	if whiteout || info.Mode()&fs.ModeSocket != 0 {
		return sc.write(wire.ScanEntry{Path: path, Mode: wire.ModeRemoved})
	}
	if !info.IsDir() {
		return sc.report(path, info, func() (string, error) { return parent.Readlink(name) })
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	opaque, moved, err := overlayMarks(dir)
	if err == nil && (opaque || moved) {
		err = sc.write(wire.ScanEntry{Path: path, Mode: wire.ModeRemoved})
	}
	if err == nil {
		err = sc.report(path, info, nil)
	}
	switch {
	case err != nil:
		return err
	case moved:
		return sc.walkMerged(path)
	default:
		return sc.walkUpper(dir, path)
	}
}

// overlayMarks reports whether a directory of the upper layer hides the template's
// at its path, and whether it shows the files of one that the template has elsewhere.
func overlayMarks(dir *os.Root) (opaque, moved bool, err error) {
	file, err := dir.Open(".")
	if err != nil {
		return false, false, err
	}
	defer file.Close()
	value := []byte{0}
	_, opaqueErr := unix.Fgetxattr(int(file.Fd()), "trusted.overlay.opaque", value)
	_, redirectErr := unix.Fgetxattr(int(file.Fd()), "trusted.overlay.redirect", nil)
	return opaqueErr == nil && value[0] == 'y', redirectErr == nil, nil
}

// report leaves out a socket, which no layer can hold.
func (sc *scanner) report(path string, info fs.FileInfo, target func() (string, error)) (err error) {
	if info.Mode()&fs.ModeSocket != 0 {
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	entry := wire.ScanEntry{
		Path: path, Mode: info.Mode(), UID: stat.Uid, GID: stat.Gid, Links: uint32(stat.Nlink), Size: info.Size(),
		ModTime: stat.Mtim.Nano(), ChangeTime: stat.Ctim.Nano(), Inode: stat.Ino,
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if entry.LinkTarget, err = target(); err != nil {
			return err
		}
	}
	return sc.write(entry)
}

func (sc *scanner) write(entry wire.ScanEntry) error {
	sc.record = entry.Append(sc.record[:0])
	_, err := sc.out.Write(sc.record)
	return err
}
