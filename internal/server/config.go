package server

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/brig-sandbox/brig/internal/driver/runtimes"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/snapshot"
	"github.com/brig-sandbox/brig/internal/template/build"
	"github.com/brig-sandbox/brig/internal/units"
)

// Config is the server's settings.
type Config struct {
	DataDir     string
	Listen      string
	Runtime     string
	Runtimes    runtimes.Options
	Mirror      string
	DebianImage string
	LogLevel    slog.Level
	Network     NetworkConfig

	RequireVM     bool
	PoolSize      int
	MaxSandboxes  int
	Memory        units.Size
	Overcommit    float64
	AdmissionWait units.Duration
	RateLimit     int64

	DefaultCPUs                int
	DefaultMemory, DefaultDisk units.Size
	IdleTimeout, HangTimeout   units.Duration

	Store                               snapshot.Config
	SnapshotInterval, SnapshotRetention units.Duration
	StallBudget                         float64
	SnapshotCache                       units.Size
}

// BindHost defines the flags that say where and how sandboxes run.
func (c *Config) BindHost(flags *pflag.FlagSet) {
	flags.StringVar(&c.DataDir, "data-dir", "/var/lib/brig", "`directory` of all that the server stores")
	flags.StringVar(&c.Runtime, "runtime", runtimes.Auto, "auto, firecracker, qemu or gvisor")
	flags.StringVar(&c.Mirror, "debian-mirror", "", "`URL` of the Debian mirror for built-in templates and the guest kernel")
	flags.StringVar(&c.DebianImage, "debian-image", build.DefaultDebianImage, "`image` that built-in templates start from if this host can't bootstrap Debian")
	c.Runtimes.Bind(flags)
}

// Bind defines all of the server's flags.
func (c *Config) Bind(flags *pflag.FlagSet) {
	c.BindHost(flags)
	flags.StringVar(&c.Listen, "listen", "127.0.0.1:7070", "`address` to serve on")
	flags.TextVar(&c.LogLevel, "log-level", slog.LevelInfo, "debug, info, warn or error")
	flags.BoolVar(&c.RequireVM, "require-vm", false, "refuse to start unless sandboxes get hardware virtual machines")

	c.Network.Bind(flags)

	flags.IntVar(&c.PoolSize, "pool-size", 4, "warm sandboxes kept for base, and the most for any other template; 0 is none")
	flags.IntVar(&c.MaxSandboxes, "max-sandboxes", 1000, "the most sandboxes in memory at once")
	flags.Var(&c.Memory, "host-memory", "memory for sandboxes (default all of the host's)")
	flags.Float64Var(&c.Overcommit, "overcommit", 8, "how many times the host's memory may be promised to sandboxes")
	c.AdmissionWait = units.Duration(10 * time.Second)
	flags.Var(&c.AdmissionWait, "admission-wait", "how long a request waits for room on a full host; 0 refuses at once")
	flags.Int64Var(&c.RateLimit, "rate-limit", 2000, "requests a second for a team whose quota names no rate; 0 is no limit")

	c.DefaultMemory, c.DefaultDisk = 512<<20, 10<<30
	flags.IntVar(&c.DefaultCPUs, "default-cpus", 2, "CPUs of a sandbox whose request and template name none")
	flags.Var(&c.DefaultMemory, "default-memory", "memory of such a sandbox")
	flags.Var(&c.DefaultDisk, "default-disk", "disk of such a sandbox")
	c.IdleTimeout, c.HangTimeout = units.Duration(15*time.Minute), units.Duration(2*time.Minute)
	flags.Var(&c.IdleTimeout, "idle-timeout", "idleness after which a native sandbox is suspended, unless it says otherwise; 0 is never")
	flags.Var(&c.HangTimeout, "hang-timeout", "silence of a sandbox's agent after which the sandbox is ended")

	c.Store.BindFlags(flags)
	c.SnapshotInterval, c.SnapshotRetention, c.SnapshotCache = units.Duration(time.Minute), units.Duration(7*24*time.Hour), 4<<30
	flags.Var(&c.SnapshotInterval, "snapshot-interval", "least time between rolling snapshots of a sandbox; 0 turns them off")
	flags.Var(&c.SnapshotRetention, "snapshot-retention", "how long rolling snapshots are kept")
	flags.Float64Var(&c.StallBudget, "snapshot-stall-budget", 0.01, "share of its time that a sandbox may stand still for rolling snapshots")
	flags.Var(&c.SnapshotCache, "snapshot-cache", "disk for snapshots kept unpacked, which resume faster")
}

// ReadEnvironment sets each flag that was not given from its BRIG_ variable.
func ReadEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "BRIG_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !flag.Changed {
			if failure := flags.Set(flag.Name, value); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
			}
		}
	})
	return err
}

func (c *Config) check() error {
	for _, rule := range []struct {
		ok      bool
		message string
	}{
		{c.PoolSize >= 0, "--pool-size must be 0 or more"},
		{c.RateLimit >= 0, "--rate-limit must be 0 or more"},
		{c.MaxSandboxes > 0, "--max-sandboxes must be 1 or more"},
		{c.Overcommit >= 1, "--overcommit must be 1 or more"},
		{c.DefaultCPUs > 0 && c.DefaultMemory.MiB() >= 128 && c.DefaultDisk.MiB() >= 64, "the default sandbox needs at least 1 CPU, 128MiB of memory and 64MiB of disk"},
		{c.HangTimeout > 0, "--hang-timeout must be more than 0"},
		{c.SnapshotRetention > 0, "--snapshot-retention must be more than 0"},
		{c.StallBudget > 0 && c.StallBudget <= 1, "--snapshot-stall-budget must be more than 0 and at most 1"},
	} {
		if !rule.ok {
			return errors.New(rule.message)
		}
	}
	return nil
}

func (c *Config) defaultResources() sandbox.Resources {
	return sandbox.Resources{CPUs: c.DefaultCPUs, MemoryMiB: c.DefaultMemory.MiB(), DiskMiB: c.DefaultDisk.MiB()}
}
