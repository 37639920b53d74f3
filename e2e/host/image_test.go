//go:build host

package host

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// image returns the directory of a stock Debian, which it installs on first use. testdata/install-debian lists its files.
func image(t *testing.T, suite, arch string) string {
	t.Helper()
	script := filepath.Join("testdata", "install-debian")
	digest, err := hostfile.Digest(script)
	must(t, err)
	dir := filepath.Join(testenv.Cache(), "hosts", suite+"-"+arch+"-"+digest[:8])
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	t.Log("Installing Debian", suite, "for", arch)
	must(t, hostfile.PublishDir(dir, func(work string) error {
		cmd := hostcmd.Command(t.Context(), script, work, suite, arch)
		if arch != runtime.GOARCH {
			// In a user namespace the script can have an emulator run foreign programs, and leave the host's own table alone.
			ids := []syscall.SysProcIDMap{{Size: 1 << 16}}
			cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
			cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings, cmd.SysProcAttr.GidMappingsEnableSetgroups = ids, ids, true
		}
		cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
		return cmd.Run()
	}))
	return dir
}
