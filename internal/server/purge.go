package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/driver/runtimes"
	"github.com/brig-sandbox/brig/internal/network"
)

// Purge ends every sandbox of a data directory and removes all that brig made
// for it: processes, cgroups, namespaces, mounts and the directory itself.
func Purge(ctx context.Context, config *Config) error {
	_, notNode := os.Stat(config.path(memberFile))
	if _, err := os.Stat(config.path(catalogFile)); err != nil && notNode != nil {
		return fmt.Errorf("%s is not a data directory of brig's: %w", config.DataDir, err)
	}
	unlock, err := config.lockDataDir()
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()
	for _, name := range runtimes.Names {
		if err := purgeRuntime(ctx, config, name); err != nil {
			return fmt.Errorf("remove the %s runtime: %w", name, err)
		}
	}
	links, err := network.NewManager(config.path(linksDir))
	if err == nil {
		err = links.Sweep(nil)
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(config.DataDir)
}

// purgeRuntime needs no working driver: every process of a machine is in its cgroup.
func purgeRuntime(ctx context.Context, config *Config, name string) error {
	driver := config.DriverConfig(name)
	if _, err := os.Stat(driver.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := cgroup.Purge(ctx, driver.Cgroup); err != nil {
		return err
	}
	return runtimes.Teardown(driver.Dir)
}
