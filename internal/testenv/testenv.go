// Package testenv gives tests what they need from the host: root, namespaces
// with no way out, and the programs that make has built.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

// sealedVariable marks the copy of a test binary that runs in the namespaces.
const sealedVariable = "BRIG_TEST_SEALED"

// Main runs a package's tests after [Seal].
func Main(m *testing.M) {
	Seal()
	os.Exit(m.Run())
}

// Seal runs the test binary again in new network and mount namespaces, where
// only loopback exists. It returns in that copy alone.
func Seal() {
	if os.Getenv(sealedVariable) != "" {
		lo, err := netlink.LinkByName("lo")
		if err == nil {
			err = netlink.LinkSetUp(lo)
		}
		exitOn(err)
		return
	}
	if os.Geteuid() != 0 {
		exitOn(errors.New("these tests make namespaces and need root: run them with `make test`"))
	}
	self, err := os.Executable()
	exitOn(err)
	runtime.LockOSThread() // Pdeathsig follows the thread.
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), sealedVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		exitOn(err)
	}
	os.Exit(cmd.ProcessState.ExitCode())
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		os.Exit(1)
	}
}

// Repo returns the root of the checkout.
func Repo() string {
	dir, err := os.Getwd()
	exitOn(err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	exitOn(errors.New("not inside a checkout of brig"))
	return ""
}

// Cache returns the directory of what tests build once and share.
func Cache() string {
	if dir := os.Getenv("BRIG_TEST_CACHE"); dir != "" {
		return dir
	}
	return filepath.Join(Repo(), ".cache")
}

// Helpers returns the directory of the programs that brig starts.
func Helpers(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(Repo(), "bin", "libexec")
	if _, err := os.Stat(filepath.Join(dir, "brig-guest")); err != nil {
		t.Fatalf("run make first: %v", err)
	}
	return dir
}

// Release returns a checkout of the oldest release, as `make release` has built it.
func Release(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(Cache(), "release-f4e83df")
	if _, err := os.Stat(filepath.Join(dir, "built")); err != nil {
		t.Fatalf("run `make release` first: %v", err)
	}
	return dir
}
