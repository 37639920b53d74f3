// Package template knows what every template reference means, and keeps the
// images, layers and roots behind them. Package build makes new images.
package template

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/catalog"
	"github.com/brig-sandbox/brig/internal/durable"
	"github.com/brig-sandbox/brig/internal/network/linkaddr"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// Config is what a Store needs.
type Config struct {
	// DataDir gets the folders layers and roots. One process uses it at a time.
	DataDir string
	Catalog *catalog.Catalog
	// CA is the gateway's certificate authority as PEM, which every root trusts.
	CA []byte
	// Mirror is the Debian mirror for built-in templates. Empty is mmdebstrap's default.
	Mirror string
	// Log is optional.
	Log *slog.Logger
}

// Store holds the templates of every team. It is safe for concurrent use.
type Store struct {
	config  Config
	catalog *catalog.Catalog
	layers  *layerstore.Store
	roots   *rootfs.Store
	// listings are named like their roots, and lie beside them.
	listings *layerstore.Dir
	// life ends at Close, and work counts what runs until then.
	life context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	// collecting is held for writing while images are deleted, and for reading
	// from finding an image to noting its use. Take it before mu.
	collecting sync.RWMutex

	mu       sync.Mutex
	images   map[string]usedImage // guarded by mu
	holds    map[*time.Time]bool  // guarded by mu
	builtins map[string]*making   // guarded by mu
	fallback Fallback             // guarded by mu
}

type usedImage struct {
	image sandbox.Image
	at    time.Time
}

// Open returns the store of a data directory, and removes what a crash left half-written there.
func Open(ctx context.Context, config Config) (*Store, error) {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	layers, err := layerstore.Open(filepath.Join(config.DataDir, "layers"))
	if err != nil {
		return nil, err
	}
	gateway := rootfs.Gateway{CA: config.CA, DNS: netip.MustParseAddr(linkaddr.GatewayAddr)}
	roots, err := rootfs.Open(filepath.Join(config.DataDir, "roots"), layers, gateway)
	if err != nil {
		return nil, err
	}
	listings, err := layerstore.OpenDir(roots.Path(), listingSuffix, 0o755)
	if err != nil {
		return nil, err
	}
	s := &Store{
		config: config, catalog: config.Catalog, layers: layers, roots: roots, listings: listings,
		images: map[string]usedImage{}, holds: map[*time.Time]bool{}, builtins: map[string]*making{},
	}
	if err := errors.Join(removeUnpublished(layers.Path()), removeUnpublished(roots.Path()), s.listBuiltins(ctx)); err != nil {
		return nil, err
	}
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

func removeUnpublished(dir string) error {
	leftovers, err := filepath.Glob(filepath.Join(dir, durable.TempPrefix+"*"))
	for _, name := range leftovers {
		err = errors.Join(err, os.RemoveAll(name))
	}
	return err
}

// Close stops the making of built-in templates.
func (s *Store) Close() {
	s.stop()
	s.work.Wait()
}

// Layers returns the layer store.
func (s *Store) Layers() *layerstore.Store { return s.layers }

// Image returns the image with the digest. The caller must not change it.
func (s *Store) Image(ctx context.Context, digest string) (sandbox.Image, error) {
	s.collecting.RLock()
	defer s.collecting.RUnlock()
	s.mu.Lock()
	used, ok := s.images[digest]
	s.mu.Unlock()
	if !ok {
		var err error
		if used.image, err = s.catalog.Image(ctx, digest); err != nil {
			return sandbox.Image{}, err
		}
	}
	s.noteUse(used.image)
	return used.image, nil
}

func (s *Store) noteUse(image sandbox.Image) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images[image.Digest] = usedImage{image, time.Now()}
}

// PutImage stores the image of layers and config. It is collected unless a tag or a sandbox takes it.
func (s *Store) PutImage(ctx context.Context, layers []sandbox.Layer, config sandbox.ImageConfig) (sandbox.Image, error) {
	image := sandbox.Image{Layers: append([]sandbox.Layer{}, layers...), Config: config}
	content, err := json.Marshal(image)
	if err != nil {
		return sandbox.Image{}, err
	}
	image.Digest = layerstore.Digest(content)

	s.collecting.RLock()
	defer s.collecting.RUnlock()
	if err := s.catalog.PutImage(ctx, image); err != nil {
		return sandbox.Image{}, err
	}
	s.noteUse(image)
	return image, nil
}

// Root returns an image's root, which it derives on first use.
func (s *Store) Root(ctx context.Context, imageDigest string) (sandbox.Root, error) {
	image, err := s.Image(ctx, imageDigest)
	if err != nil {
		return sandbox.Root{}, err
	}
	return s.roots.Derive(ctx, image.Layers)
}

// FindRoot returns the exact root that a machine or a snapshot was made on.
func (s *Store) FindRoot(rootDigest string) (sandbox.Root, error) {
	root, ok := s.roots.Find(rootDigest)
	if !ok {
		return sandbox.Root{}, sandbox.Errorf(sandbox.CodeSnapshotDamaged, "the root file system %s is not on this host", rootDigest).
			WithHint("Restore the data directory's roots folder from a backup.")
	}
	return root, nil
}

// Cached returns the layers that source gave team, if they are all still stored.
func (s *Store) Cached(ctx context.Context, team, source string) ([]sandbox.Layer, bool, error) {
	layers, found, err := s.catalog.CachedLayers(ctx, team, source, time.Now())
	return layers, found && s.layers.Has(layers...), err
}

// Cache records the layers that source gave team. A team reaches a layer only
// through its own entries, never by knowing the digest.
func (s *Store) Cache(ctx context.Context, team, source string, layers ...sandbox.Layer) error {
	return s.catalog.CacheLayers(ctx, team, source, layers, time.Now())
}
