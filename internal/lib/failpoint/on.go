//go:build failpoints

package failpoint

import (
	"os"
	"path/filepath"
)

// Reach kills the process with SIGKILL if $BRIG_TEST_FAILPOINTS is a directory
// that has a file called name. It removes the file first, so a test can tell.
func Reach(name string) {
	dir := os.Getenv("BRIG_TEST_FAILPOINTS")
	if dir == "" || os.Remove(filepath.Join(dir, name)) != nil {
		return
	}
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Kill() == nil {
		select {}
	}
}
