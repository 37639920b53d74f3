package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

// A machine's disk is the file that holds the data of its guest's changed files.

// diskPaths returns where a machine's disk is made, and where it is if it is older than the pool.
func (d *Driver) diskPaths(id string) []string {
	return []string{filepath.Join(d.pool, disksDir, id), filepath.Join(d.dir, disksDir, id)}
}

// makeDisk returns a new disk, which is empty unless the origin has one to clone.
func (m *machine) makeDisk(from *origin) (*os.File, error) {
	path := m.driver.diskPaths(m.handle.ID)[0]
	if from.disk != nil {
		if err := reflink.CloneFile(from.disk, path); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

func (m *machine) openDisk() (*os.File, error) {
	path := m.disk.Load()
	if path == nil {
		found, err := m.findDisk()
		if err != nil {
			return nil, err
		}
		path = &found
		m.disk.Store(path)
	}
	// A sentry can put anything at a descriptor, so opening one must not wait.
	f, err := os.OpenFile(*path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		m.disk.Store(nil)
	}
	return f, err
}

func (m *machine) findDisk() (string, error) {
	for _, path := range m.driver.diskPaths(m.handle.ID) {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	// Release f4e83df left the disk no name but the sentry's descriptor.
	dir := fmt.Sprintf("/proc/%d/fd", m.handle.PID)
	descriptors, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, descriptor := range descriptors {
		path := filepath.Join(dir, descriptor.Name())
		if target, _ := os.Readlink(path); strings.HasSuffix(target, "/"+m.handle.ID+"/overlay (deleted)") {
			return path, nil
		}
	}
	return "", errors.New("the machine has no disk")
}

// DiskBytes counts blocks that are shared too, since the guest may overwrite any of them.
func (m *machine) DiskBytes() (int64, error) {
	disk, err := m.openDisk()
	if err != nil {
		return 0, err
	}
	defer disk.Close()
	var stat unix.Stat_t
	err = errors.Join(m.checkWritten(diskpool.LostWrites(disk)), unix.Fstat(int(disk.Fd()), &stat))
	return stat.Blocks * 512, err
}

// checkWritten takes the result of writing the disk back, and ends a machine that has lost
// writes. Its files would otherwise change unnoticed as they leave the page cache.
func (m *machine) checkWritten(err error) error {
	if err != nil && m.lostWrites.CompareAndSwap(nil, &err) {
		m.driver.watchers.Go(func() { _ = m.group.Kill(m.driver.closing) }) // It may be gone.
	}
	if lost := m.lostWrites.Load(); lost != nil {
		return *lost
	}
	return nil
}

// serveClone clones the disk to path when the sentry asks on socket, which it does while its guest stands still.
func (m *machine) serveClone(ctx context.Context, socket, disk *os.File, path string) error {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	token := []byte{0}
	if _, err := io.ReadFull(socket, token); err != nil {
		return errNotAsked
	}
	cloneErr := reflink.CloneFile(disk, path)
	if err := errors.Join(cloneErr, m.checkWritten(diskpool.LostWrites(disk))); err != nil {
		return err
	}
	_, err := socket.Write(token)
	return err
}

var errNotAsked = errors.New("the sentry did not ask for its disk to be cloned")

// socketPair returns a socket of the given type for this process, and its other end for a sentry.
func socketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	_ = unix.SetNonblock(fds[0], true) // It can't fail on a new socket.
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}
