package gvisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// overlayFile holds the data of a guest's changed files. It has no name once the sentry has it open.
const overlayFile = "overlay"

// DiskBytes measures the overlay through the sentry's own descriptor, which also an earlier server's sentry has.
func (m *machine) DiskBytes() (int64, error) {
	path := m.overlay.Load()
	if path == nil {
		found, err := m.findOverlay()
		if err != nil {
			return 0, err
		}
		path = &found
		m.overlay.Store(path)
	}
	var stat unix.Stat_t
	if err := unix.Stat(*path, &stat); err != nil {
		m.overlay.Store(nil)
		return 0, err
	}
	return stat.Blocks * 512, nil
}

func (m *machine) findOverlay() (string, error) {
	dir := fmt.Sprintf("/proc/%d/fd", m.handle.PID)
	descriptors, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, descriptor := range descriptors {
		path := filepath.Join(dir, descriptor.Name())
		if target, _ := os.Readlink(path); strings.HasSuffix(target, "/"+m.handle.ID+"/"+overlayFile+" (deleted)") {
			return path, nil
		}
	}
	return "", errors.New("the sentry has no overlay open")
}
