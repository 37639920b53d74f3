//go:build node

// Package console_test drives the web console in Chromium, inside the test's sealed namespace.
package console_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/network/egress/egresstest"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Seal()
	if err := startWorld(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	harness.Main(m, "--egress-allow-private", egresstest.OpenRange, "--dns", egresstest.DNSAddr)
}

// startWorld makes the hosts that sandboxes call. Their files go with the test's mount namespace.
func startWorld() error {
	dir := filepath.Join(testenv.Cache(), "world")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := syscall.Mount("world", dir, "tmpfs", 0, "size=1m"); err != nil {
		return err
	}
	_, err := egresstest.Start(dir)
	return err
}

// TestConsole saves a picture of each page in BRIG_TEST_SCREENSHOTS, if that names a directory.
func TestConsole(t *testing.T) {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("run `scripts/install-packages test` first: %v", err)
	}
	harness.Shared(t).RunNode(t, "console.test.js", "CHROMIUM="+chromium, "SCREENSHOTS="+os.Getenv("BRIG_TEST_SCREENSHOTS"))
}
