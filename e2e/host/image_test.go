//go:build host

package host

import (
	"os"
	"path/filepath"
	"strings"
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
		cmd := hostcmd.Command(t.Context(), script, append([]string{work, suite, arch}, emulator(work, arch)...)...)
		cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
		return cmd.Run()
	}))
	return dir
}

// emulators has each architecture's program and machine.
var emulators = map[string]string{
	"amd64": "qemu-system-x86_64 -machine q35 -cpu max,la57=off,erms=off,fsrm=off,svm=off",
	"arm64": "qemu-system-aarch64 -machine virt,gic-version=3 -cpu neoverse-n1",
}

// emulator returns a command line that boots an image with no network. It never uses the real host's KVM.
func emulator(image, arch string) []string {
	return append(strings.Fields(emulators[arch]), "-accel", "tcg,tb-size=512", "-m", "4G", "-nodefaults", "-display", "none",
		"-kernel", filepath.Join(image, "kernel"), "-device", "virtio-rng-pci",
		"-drive", "id=disk,if=none,format=raw,cache=unsafe,file="+filepath.Join(image, "disk"), "-device", "nvme,drive=disk,serial=disk")
}
