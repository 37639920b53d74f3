package node

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/budget"
)

// thisHost is the [Host] that the process runs on.
type thisHost struct{}

func (thisHost) Memory() (totalMiB, availableMiB int, err error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, 0, err
	}
	if totalMiB, err = meminfoMiB(info, "MemTotal"); err != nil {
		return 0, 0, err
	}
	availableMiB, err = meminfoMiB(info, "MemAvailable")
	return totalMiB, availableMiB, err
}

func meminfoMiB(info []byte, field string) (int, error) {
	_, rest, found := bytes.Cut(info, []byte(field+":"))
	if !found {
		return 0, errors.New("/proc/meminfo has no " + field)
	}
	var kib int
	_, err := fmt.Fscan(bytes.NewReader(rest), &kib)
	return kib >> 10, err
}

func (thisHost) Disk(dir string) (budget.Space, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return budget.Space{}, fmt.Errorf("measure %s: %w", dir, err)
	}
	return budget.Space{Total: int64(disk.Blocks) * disk.Bsize, Free: int64(disk.Bavail) * disk.Bsize}, nil
}
