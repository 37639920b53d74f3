package server

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/template/builtin"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// dataFileSystem returns the file system that has the data directory, or will have it, and the nearest directory that exists.
func (c *Config) dataFileSystem() (dir string, fs unix.Statfs_t, err error) {
	dir, _ = filepath.Abs(c.DataDir) // If it fails, so does what follows.
	err = unix.Statfs(dir, &fs)
	for err != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = unix.Statfs(dir, &fs)
	}
	return dir, fs, err
}

func (c *Config) checkDataDir() driver.Check {
	check := driver.Check{Name: "data directory", Required: true}
	switch dir, fs, err := c.dataFileSystem(); {
	case err != nil:
		check.Detail, check.Fix = fmt.Sprintf("%s: %v", c.DataDir, err), "Correct --data-dir."
	case fs.Flags&unix.ST_RDONLY != 0:
		check.Detail, check.Fix = dir+" is read-only", "Choose another --data-dir."
	case fs.Flags&unix.ST_NOEXEC != 0:
		check.Detail = dir + " is mounted noexec, and the runtimes' programs are kept in the data directory"
		check.Fix = fmt.Sprintf("Choose another --data-dir, or run `mount --bind %[1]s %[1]s && mount -o remount,bind,exec %[1]s` at each boot.", c.DataDir)
	default:
		check.OK, check.Detail = true, c.DataDir
	}
	return check
}

func (c *Config) checkBase() driver.Check {
	check := driver.Check{Name: "base template", Required: true, OK: true, Detail: "set up"}
	if _, err := os.Stat(c.path("layers")); err == nil {
		if store, err := layerstore.Open(c.path("layers")); err == nil {
			if _, key := builtin.Base.System(store); key != "" {
				return check
			}
		}
	}
	check.Detail = "`brig setup` will make it"
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		check.OK, check.Detail, check.Fix = false, "mmdebstrap, which makes it, is not installed", "apt-get install mmdebstrap"
	}
	return check
}
