package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/brig-sandbox/brig/internal/driver/runtimes"
	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/network/egress"
	"github.com/brig-sandbox/brig/internal/store/cache"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
	"github.com/brig-sandbox/brig/internal/template"
)

// closers undoes what has been opened, last first.
type closers []func() error

func (c *closers) add(close func() error) { *c = append(*c, close) }

func (c *closers) addFunc(close func()) {
	c.add(func() error { close(); return nil })
}

func (c *closers) close() (err error) {
	for _, close := range slices.Backward(*c) {
		err = errors.Join(err, close())
	}
	*c = nil
	return err
}

// host is an open data directory whose runtime is set up.
type host struct {
	closers
	config  *Config
	runtime string
	// pool is nil unless the data directory has one.
	pool      *diskpool.Pool
	cache     *cache.Cache
	catalog   *catalog.Catalog
	authority *egress.Authority
	templates *template.Store
	snapshots *snapshot.Store
	// cluster is zero on a single host.
	cluster clustered
}

// open fills h in. The caller closes h, also after a failure.
func (h *host) open(ctx context.Context, progress io.Writer) error {
	if check := h.config.checkDataDir(); !check.OK {
		return fmt.Errorf("%s. %s", check.Detail, check.Fix)
	}
	unlock, err := h.config.lockDataDir()
	if err != nil {
		return err
	}
	h.add(unlock)
	return h.openLocked(ctx, progress)
}

// openLocked is open for a caller that has locked the data directory.
func (h *host) openLocked(ctx context.Context, progress io.Writer) (err error) {
	c := h.config
	if err := h.openCatalog(ctx); err != nil {
		return err
	}

	var reason string
	if h.runtime, reason, err = runtimes.Choose(c.Runtime, c.RuntimeOptions()); err != nil {
		return err
	}
	slog.Info("chose a runtime", "runtime", h.runtime, "because", reason)
	if err := runtimes.Setup(ctx, h.runtime, c.DriverConfig(h.runtime), c.RuntimeOptions(), progress); err != nil {
		return fmt.Errorf("set up %s: %w", h.runtime, err)
	}

	if err := h.openPool(ctx, progress); err != nil {
		return err
	}
	if h.cache, err = c.newCache(); err != nil {
		return err
	}

	if !c.Cluster.enabled() {
		h.authority, err = egress.OpenAuthority(c.path(authorityDir))
	} else if err = h.join(ctx); err == nil {
		err = h.openSnapshots(ctx)
		h.cluster.shared = filestore.New(h.catalog, h.snapshots)
	}
	if err != nil {
		return err
	}
	h.templates, err = template.Open(ctx, template.Config{
		DataDir: c.DataDir, Pool: c.inPool("roots"), Cache: h.cache, Catalog: h.catalog, Shared: h.cluster.shared,
		CA: h.authority.CertPEM(), Debian: c.Debian, Log: slog.Default(),
	})
	if err != nil {
		return err
	}
	h.addFunc(h.templates.Close)
	return nil
}

func (h *host) openCatalog(ctx context.Context) (err error) {
	c := h.config
	if c.Cluster.enabled() {
		if err := h.openCluster(ctx); err != nil {
			return err
		}
		return h.bindDataDir()
	}
	if _, err := os.Stat(c.path(memberFile)); err == nil {
		return fmt.Errorf("%s belongs to a cluster's node: give --catalog, or choose another --data-dir", c.DataDir)
	}
	if h.catalog, err = catalog.Open(ctx, c.path(catalogFile)); err == nil {
		h.add(h.catalog.Close)
	}
	return err
}

// openSnapshots may be repeated.
func (h *host) openSnapshots(ctx context.Context) (err error) {
	if h.snapshots == nil {
		config := h.config.Store
		config.Dir, config.Cluster, config.Permit = h.config.path(snapshotsDir), h.cluster.id, h.permit()
		h.snapshots, err = snapshot.Open(ctx, config)
	}
	return err
}

// nodeID is the same for every single host.
func (h *host) nodeID() string { return cmp.Or(h.config.Cluster.node, "local") }

// Setup prepares the data directory, the runtime, base and the named built-in
// templates, so that a server can start with no network. It may be repeated.
func Setup(ctx context.Context, config *Config, builtins []string, progress io.Writer) (err error) {
	h := &host{config: config}
	defer func() { err = errors.Join(err, h.close()) }()
	if err := h.open(ctx, progress); err != nil {
		return err
	}
	h.templates.SetFallback(h.installFromImage)
	if err := h.templates.EnsureBase(ctx, progress); err != nil {
		return err
	}
	for _, name := range builtins {
		if _, err := h.templates.Builtin(ctx, name, progress); err != nil {
			return err
		}
	}
	_, err = config.adminKey()
	return err
}
