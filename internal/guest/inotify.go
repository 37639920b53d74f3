package guest

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const watchMask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVED_FROM |
	unix.IN_MOVED_TO | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR

// inotify turns the kernel's notices about a tree into file events.
type inotify struct {
	file    *os.File
	root    string
	options wire.WatchOptions

	// mu is held while notices are read and reported. It guards what follows.
	mu sync.Mutex
	// dirs are the watched directories by watch descriptor.
	dirs      map[int32]string
	describer describer
	report    func(wire.FileEvent) error
	// staged is the agent's own temporary file that was last renamed, and stagedCookie pairs it with its new name.
	staged       string
	stagedCookie uint32
}

func newInotify(root string, options wire.WatchOptions) (*inotify, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	n := &inotify{file: os.NewFile(uintptr(fd), "inotify"), root: root, options: options, dirs: map[int32]string{}}
	if err := n.addTree(root); err != nil {
		n.file.Close()
		return nil, err
	}
	return n, nil
}

func (n *inotify) add(dir string) error {
	return control(n.file, func(fd int) error {
		descriptor, err := unix.InotifyAddWatch(fd, dir, watchMask)
		if errors.Is(err, unix.ENOSPC) {
			return wire.Errorf(wire.CodeTooLarge, "%s has too many directories to watch", n.root)
		}
		if err == nil {
			n.dirs[int32(descriptor)] = dir
		}
		return at(dir, err)
	})
}

// addTree watches dir and, if recursive, all below it. Once events are being
// reported, what it finds is reported as created, since its notices were missed.
func (n *inotify) addTree(dir string) error {
	if err := n.add(dir); err != nil || !n.options.Recursive {
		return err
	}
	return walk(dir, func(path string, info fs.FileInfo) (_ bool, err error) {
		if info.IsDir() {
			err = n.add(path)
		}
		if err == nil && n.report != nil {
			err = n.emit(wire.FileCreated, path)
			if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
				err = n.emit(wire.FileWritten, path)
			}
		}
		return true, err
	})
}

func (n *inotify) removeTree(top string) error {
	return control(n.file, func(fd int) error {
		for descriptor, dir := range n.dirs {
			if dir == top || strings.HasPrefix(dir, top+"/") {
				_, _ = unix.InotifyRmWatch(fd, uint32(descriptor))
				delete(n.dirs, descriptor)
			}
		}
		return nil
	})
}

// run calls report for each event, until either fails.
func (n *inotify) run(report func(wire.FileEvent) error) error {
	raw, err := n.file.SyscallConn()
	if err != nil {
		return err
	}
	buf := make([]byte, 16<<10)
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		for failure == nil {
			failure = n.readNotices(int(fd), buf, report)
		}
		if errors.Is(failure, unix.EAGAIN) {
			failure = nil
		}
		return failure != nil
	})
	return errors.Join(failure, err)
}

// flush gives run a moment to report the notices that are already there.
func (n *inotify) flush() {
	for range 200 {
		pending := 0
		n.mu.Lock()
		_ = control(n.file, func(fd int) (err error) {
			pending, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
			return err
		})
		n.mu.Unlock()
		if pending == 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (n *inotify) readNotices(fd int, buf []byte, report func(wire.FileEvent) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	size, err := unix.Read(fd, buf)
	if err != nil {
		return err
	}
	n.report = report
	if n.options.Entries {
		n.describer = newDescriber()
	}
	for buf = buf[:size]; len(buf) >= unix.SizeofInotifyEvent && err == nil; {
		field := func(i int) uint32 { return binary.NativeEndian.Uint32(buf[4*i:]) }
		end := unix.SizeofInotifyEvent + int(field(3))
		err = n.notice(int32(field(0)), field(1), field(2), unix.ByteSliceToString(buf[unix.SizeofInotifyEvent:end]))
		buf = buf[end:]
	}
	return err
}

func (n *inotify) notice(descriptor int32, mask, cookie uint32, name string) error {
	dir, watched := n.dirs[descriptor]
	path, isDir := filepath.Join(dir, name), mask&unix.IN_ISDIR != 0
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return errEventsLost
	case !watched:
	case dir == n.root && mask&(unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_IGNORED) != 0:
		return wire.Errorf(wire.CodeFileNotFound, "the watched directory %s is gone", n.root)
	case mask&unix.IN_IGNORED != 0:
		delete(n.dirs, descriptor)
	case name == "":
	case strings.HasPrefix(name, tempPrefix):
		if mask&unix.IN_MOVED_FROM != 0 {
			n.staged, n.stagedCookie = name, cookie
		}
	case mask&unix.IN_MOVED_TO != 0 && n.staged != "" && cookie == n.stagedCookie:
		// The agent's own write reads as one made in place, not as the rename
		// that it is: a new file is created, given its owner, and written.
		if strings.HasPrefix(n.staged, newFilePrefix) {
			if err := n.emit(wire.FileCreated, path); err != nil {
				return err
			}
			if err := n.emit(wire.FileChmod, path); err != nil {
				return err
			}
		}
		return n.emit(wire.FileWritten, path)
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if err := n.emit(wire.FileCreated, path); err != nil || !isDir || !n.options.Recursive {
			return err
		}
		if err := n.addTree(path); !vanished(err) {
			return err
		}
	case mask&unix.IN_MOVED_FROM != 0 && isDir:
		return errors.Join(n.removeTree(path), n.emit(wire.FileRenamed, path))
	case mask&unix.IN_MOVED_FROM != 0:
		return n.emit(wire.FileRenamed, path)
	case mask&unix.IN_DELETE != 0:
		return n.emit(wire.FileRemoved, path)
	case mask&unix.IN_MODIFY != 0:
		return n.emit(wire.FileWritten, path)
	case mask&unix.IN_ATTRIB != 0:
		return n.emit(wire.FileChmod, path)
	}
	return nil
}

func (n *inotify) emit(kind wire.FileEventType, path string) error {
	event := wire.FileEvent{Type: kind, Name: relative(n.root, path)}
	if n.options.Entries && kind != wire.FileRemoved && kind != wire.FileRenamed {
		if entry, err := n.describer.describe(path); err == nil {
			event.Entry = &entry
		}
	}
	return n.report(event)
}
