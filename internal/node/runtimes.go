package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/cache"
)

// runtimeDriver is an open driver, and the node's directories in its storage.
type runtimeDriver struct {
	driver.Driver
	info driver.Info
	// hostBoot changes when the host restarts.
	hostBoot string
}

// templatesDir holds the snapshots of booted templates, which outlast a restart.
func (d *runtimeDriver) templatesDir() string { return filepath.Join(d.info.Storage, "templates") }

// unpackedDir is the driver's part of the [snapshotCache].
func (d *runtimeDriver) unpackedDir() string { return filepath.Join(d.info.Storage, "unpacked") }

// basesDir is the driver's part of the [baseSet]. It is not synced, so it outlasts the server but not the host.
func (d *runtimeDriver) basesDir() string {
	return filepath.Join(d.info.Storage, basesPrefix+d.hostBoot)
}

const basesPrefix = "bases-"

// workDir holds snapshot directories that are not synced, so no restart keeps them.
func (d *runtimeDriver) workDir() string { return filepath.Join(d.info.Storage, "work") }

func (d *runtimeDriver) newWorkDir() (string, error) { return os.MkdirTemp(d.workDir(), "") }

// makeDirs readies the node's directories, and removes the work of an earlier server.
func (d *runtimeDriver) makeDirs(files *cache.Cache) error {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	d.hostBoot = strings.TrimSpace(string(boot))
	stale, _ := fs.Glob(os.DirFS(d.info.Storage), basesPrefix+"*") // The pattern is valid.
	for _, name := range append(stale, filepath.Base(d.workDir())) {
		if path := filepath.Join(d.info.Storage, name); path != d.basesDir() {
			err = errors.Join(err, hostfs.RemoveAll(path))
		}
	}
	return errors.Join(err, os.MkdirAll(d.workDir(), 0o700), os.MkdirAll(d.basesDir(), 0o700), openSnapshotCache(files, d),
		files.Add(cache.Shelf{Dir: d.templatesDir(), Kind: templateCacheKind, Grace: templateGrace, MaxAge: templateMaxAge}))
}

// clones reports whether a machine's disk is cloned, and not copied, to and from its snapshots.
func (d *runtimeDriver) clones() bool { return len(d.info.Cloned) > 0 }

func (d *runtimeDriver) buildDir(stamp sandbox.Stamp) string {
	return filepath.Join(d.info.Builds, filepath.Base(stamp.Build))
}

// hasOwnKernel reports whether guests keep a clock and a page cache apart from the host's.
func (d *runtimeDriver) hasOwnKernel() bool { return d.info.Isolation != sandbox.IsolationUserKernel }

// checkIsolation fails if sb may not run on d.
func (d *runtimeDriver) checkIsolation(sb sandbox.Sandbox) error {
	return sb.CheckIsolation(d.info.Stamp.Runtime, d.info.Isolation)
}

// scale lengthens a deadline on the guest where the CPU is emulated.
func (d *runtimeDriver) scale(deadline time.Duration) time.Duration {
	return deadline * time.Duration(d.info.Slowdown)
}

// runtimeSet opens drivers on first use: a sandbox keeps its runtime when the server's changes.
type runtimeSet struct {
	open  func(string) (driver.Driver, error)
	cache *cache.Cache

	mu      sync.Mutex
	drivers map[string]*runtimeDriver
}

func (s *runtimeSet) get(name string) (*runtimeDriver, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.drivers[name]; d != nil {
		return d, nil
	}
	opened, err := s.open(name)
	if err != nil {
		return nil, fmt.Errorf("open the %s runtime: %w", name, err)
	}
	d := &runtimeDriver{Driver: opened, info: opened.Info()}
	if err := d.makeDirs(s.cache); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	if s.drivers == nil {
		s.drivers = map[string]*runtimeDriver{}
	}
	s.drivers[name] = d
	return d, nil
}

func (s *runtimeSet) all() (drivers []*runtimeDriver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.drivers {
		drivers = append(drivers, d)
	}
	return drivers
}

func (s *runtimeSet) close() (err error) {
	for _, d := range s.all() {
		err = errors.Join(err, d.Close())
	}
	return err
}
