package guest

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// safePath leaves room in a path for one more name, or a temporary one.
const safePath = wire.MaxPath - 512

// withShortPath calls use with a name for path that system calls accept, however long path is.
// The parents of a long path must exist.
func withShortPath(path string, use func(short string) error) error {
	if len(path) <= safePath {
		return use(path)
	}
	cut := strings.LastIndexByte(path[:safePath], '/')
	if cut < safePath/2 {
		return at(path, unix.ENAMETOOLONG)
	}
	dir, err := unix.Open(path[:cut], unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return at(path, err)
	}
	defer unix.Close(dir)
	return withShortPath("/proc/self/fd/"+strconv.Itoa(dir)+path[cut:], use)
}

// lstat is [os.Lstat] for a path of any length.
func lstat(path string) (info fs.FileInfo, err error) {
	err = withShortPath(path, func(short string) error {
		info, err = os.Lstat(short)
		return err
	})
	return info, err
}

// readlink is [os.Readlink] for a path of any length.
func readlink(path string) (target string, err error) {
	err = withShortPath(path, func(short string) error {
		target, err = os.Readlink(short)
		return err
	})
	return target, err
}

// readNames returns the names in a directory whose path may have any length, sorted.
func readNames(dir string) (names []string, err error) {
	err = withShortPath(dir, func(short string) error {
		file, err := os.OpenFile(short, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		names, err = file.Readdirnames(-1)
		return err
	})
	slices.Sort(names)
	return names, err
}

func checkDepth(path string) error {
	if len(path) > wire.MaxDeepPath {
		return wire.Errorf(wire.CodeTooLarge, "a path below %.200q has more than %d bytes", path, wire.MaxDeepPath)
	}
	return nil
}
