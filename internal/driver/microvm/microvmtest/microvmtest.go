// Package microvmtest opens the microVM driver for tests, and holds the cases
// that every monitor must pass beyond those of package drivertest.
package microvmtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/kernel"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// Options are the settings for tests.
var Options = microvm.Options{Limits: microvm.RateLimits{DiskMiBps: 500, DiskIOPS: 20000, NetworkMiBps: 1000}}

// Assets returns the directory that holds the guest kernel for all tests.
func Assets() string {
	return microvm.Assets(filepath.Join(testenv.Cache(), "seed", "runtimes", "qemu"))
}

// Main fetches the guest kernel unless it is cached, and then is [testenv.Main].
func Main(m *testing.M) {
	if err := kernel.Prepare(context.Background(), Assets(), kernel.Source{}, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	testenv.Main(m)
}

// Opener returns what calls [Open] with [Options].
func Opener(t testing.TB, monitor microvm.Monitor) drivertest.Opener {
	return func(cfg driver.Config) (driver.Driver, error) { return Open(t, cfg, Options, monitor) }
}

// Open sets up and opens the driver.
func Open(t testing.TB, cfg driver.Config, opts microvm.Options, monitor microvm.Monitor) (driver.Driver, error) {
	if _, err := os.Stat(cfg.Dir); err != nil {
		check(t, os.MkdirAll(cfg.Dir, 0o700))
		check(t, os.Symlink(Assets(), microvm.Assets(cfg.Dir)))
	}
	if err := microvm.Setup(t.Context(), cfg, opts, t.Output()); err != nil {
		return nil, err
	}
	return microvm.Open(cfg, opts, monitor)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
