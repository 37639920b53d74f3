package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/driver/runtimes"
	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/network"
)

// Purge ends every sandbox of a data directory and removes all that brig made
// for it: processes, cgroups, namespaces, mounts and the directory itself.
func Purge(ctx context.Context, config *Config) error {
	if !config.isDataDir() {
		return fmt.Errorf("%s is not a data directory of brig's, or you may not read it", config.DataDir)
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
	if err := diskpool.In(config.DataDir).Detach(); err != nil {
		return err
	}
	if err := emptyDataDir(config); err != nil {
		return err
	}
	// The directory may be a file system of its own, which the operator mounted.
	if err := hostfs.RemoveAll(config.DataDir); !errors.Is(err, hostfs.ErrMounted) {
		return err
	}
	return nil
}

// emptyDataDir removes last what marks the directory as brig's, so that a purge which fails can be repeated.
func emptyDataDir(config *Config) error {
	entries, err := os.ReadDir(config.DataDir)
	for _, entry := range entries {
		if name := entry.Name(); name != catalogFile && name != memberFile {
			err = errors.Join(err, hostfs.RemoveAll(config.path(name)))
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(hostfs.RemoveAll(config.path(catalogFile)), hostfs.RemoveAll(config.path(memberFile)))
}

func purgeRuntime(ctx context.Context, config *Config, name string) error {
	if err := killMachines(ctx, config, name); err != nil {
		return err
	}
	return runtimes.Teardown(config.DriverConfig(name).Dir)
}

// killMachines needs no working driver: every process of a machine is in its cgroup.
func killMachines(ctx context.Context, config *Config, runtime string) error {
	driver := config.DriverConfig(runtime)
	if _, err := os.Stat(driver.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return cgroup.Purge(ctx, driver.Cgroup)
}
