// Package rootfs derives the root file systems that sandboxes boot, and caches them.
package rootfs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/cache"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

const (
	// CacheKind is the kind of the store's entries in the cache.
	CacheKind = "roots"
	// RootSuffix and RecipeSuffix end the names of a root's files, and blocksSuffix that of a layer's.
	RootSuffix   = ".erofs"
	RecipeSuffix = ".recipe1"
	blocksSuffix = ".blocks1"
	// grace is time enough for whoever asked for a root to open it.
	grace = time.Minute
)

// Gateway is what every root knows of the network that its sandbox is born into.
type Gateway struct {
	// CA is the PEM certificate that the root trusts. It may be empty.
	CA []byte
	// DNS is the name server.
	DNS netip.Addr
}

// Config is what a Store is opened with.
type Config struct {
	// Dir has the recipes, and the roots that have none. Pool, if it is set, has
	// the roots that are derived from now on, because files in Dir can't be cloned.
	Dir, Pool string
	Layers    *layerstore.Store
	Gateway   Gateway
	// Cache defaults to one with no limit.
	Cache *cache.Cache
}

// Store keeps roots. A file in it never changes. It is safe for concurrent use.
type Store struct {
	config Config
	// kept has roots in Dir, and derived those in Pool or else Dir.
	recipes, kept, derived *layerstore.Dir
	// blocks is nil where nothing can be cloned.
	blocks *layerstore.Dir
	// writing is held for the path of a root or of a layer's blocks.
	writing keyed.Mutex
}

// Open returns the store, and makes its directories if needed.
func Open(config Config) (*Store, error) {
	config.Cache = cmp.Or(config.Cache, cache.New(cache.NoLimit, nil))
	var errs []error
	open := func(dir, suffix string) *layerstore.Dir {
		files, err := layerstore.OpenDir(dir, suffix, 0o755)
		errs = append(errs, err)
		return files
	}
	pool := cmp.Or(config.Pool, config.Dir)
	s := &Store{config: config, recipes: open(config.Dir, RecipeSuffix), kept: open(config.Dir, RootSuffix)}
	if s.derived = s.kept; config.Pool != "" {
		s.derived = open(pool, RootSuffix)
	}
	if reflink.Supported(pool) {
		s.blocks = open(pool, blocksSuffix)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	for _, dir := range []*layerstore.Dir{s.kept, s.derived} {
		errs = append(errs, config.Cache.Add(cache.Shelf{Dir: dir.Path(), Kind: CacheKind, Grace: grace, Role: s.role}))
	}
	// Release f4e83df kept a listing of each root's files.
	listings, _ := fs.Glob(os.DirFS(config.Dir), "*.listing1") // The pattern is valid.
	for _, name := range listings {
		errs = append(errs, os.Remove(filepath.Join(config.Dir, name)))
	}
	return s, errors.Join(errs...)
}

func (s *Store) role(name string) cache.Role {
	if strings.HasSuffix(name, blocksSuffix) {
		return cache.Source
	}
	if hex, isRoot := strings.CutSuffix(name, RootSuffix); isRoot && exists(filepath.Join(s.recipes.Path(), hex+RecipeSuffix)) {
		return cache.Derived
	}
	return cache.Foreign
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Digest returns the digest of the root that layers give.
func (s *Store) Digest(layers []sandbox.Layer) string { return s.recipeOf(layers).digest() }

// Stored returns the root with the digest, if its file is on this host.
func (s *Store) Stored(digest string) (sandbox.Root, bool) {
	s.recipes.Use(digest)
	for _, dir := range []*layerstore.Dir{s.derived, s.kept} {
		if path := dir.Use(digest); s.config.Cache.Use(path) {
			return sandbox.Root{Digest: digest, Path: path}, true
		}
	}
	return sandbox.Root{}, false
}

// Derive returns the root of layers, which it writes unless it is stored.
func (s *Store) Derive(ctx context.Context, layers []sandbox.Layer) (sandbox.Root, error) {
	return s.derive(ctx, s.recipeOf(layers), nil)
}

// DeriveMounted is [Store.Derive] of the layers of a stack, whose tree it changes.
func (s *Store) DeriveMounted(ctx context.Context, stack *layerstore.Stack) error {
	_, err := s.derive(ctx, s.recipeOf(stack.Layers), stack)
	return err
}

// derive mounts the recipe's layers if stack is nil.
func (s *Store) derive(ctx context.Context, r recipe, stack *layerstore.Stack) (sandbox.Root, error) {
	digest := r.digest()
	if root, found := s.Stored(digest); found {
		return root, nil
	}
	root := sandbox.Root{Digest: digest, Path: s.derived.Use(digest)}
	return root, s.publish(ctx, root.Path, func() error {
		if err := s.putRecipe(r); err != nil {
			return err
		}
		return s.write(ctx, root.Path, r, stack)
	})
}

// publish calls write, which makes the file at path, unless that exists or another call makes it.
func (s *Store) publish(ctx context.Context, path string, write func() error) error {
	unlock, err := s.writing.Lock(ctx, path)
	if err != nil {
		return err
	}
	defer unlock()
	if s.config.Cache.Use(path) {
		return nil
	}
	defer s.config.Cache.Published(path)
	return write()
}

// Find returns the root with the digest. One that is not stored is derived again from its
// recipe, or fetched if another node has shared it. Otherwise it fails with [fs.ErrNotExist].
func (s *Store) Find(ctx context.Context, digest string) (sandbox.Root, error) {
	if !layerstore.IsDigest(digest) {
		return sandbox.Root{}, fs.ErrNotExist
	}
	if root, found := s.Stored(digest); found {
		return root, nil
	}
	if r, err := s.readRecipe(ctx, digest); err == nil {
		return s.derive(ctx, r, nil)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return sandbox.Root{}, err
	}
	root := sandbox.Root{Digest: digest, Path: s.kept.Use(digest)}
	return root, s.config.Layers.Shared.Fetch(ctx, filestore.Root, digest, root.Path, 0o444)
}

// Share lets other nodes have a root: by its recipe if it has one, since they have or can fetch its layers.
func (s *Store) Share(ctx context.Context, digest string) error {
	if path := s.recipes.Use(digest); exists(path) {
		return s.config.Layers.Shared.Share(ctx, filestore.Recipe, digest, path)
	}
	return s.config.Layers.Shared.Share(ctx, filestore.Root, digest, s.kept.Use(digest))
}

// Prune deletes the files of the roots and layers that are not in the sets and have not been
// used since idleSince. It returns the bytes freed.
func (s *Store) Prune(roots, layers map[string]bool, idleSince time.Time) (freed int64, err error) {
	before := s.config.Cache.Sizes()[CacheKind]
	prune := func(dir *layerstore.Dir, keep map[string]bool) {
		if dir != nil {
			_, failure := dir.Prune(keep, idleSince)
			err = errors.Join(err, failure)
		}
	}
	prune(s.derived, roots)
	prune(s.kept, roots)
	prune(s.recipes, roots)
	prune(s.blocks, layers)
	return max(before-s.config.Cache.Sizes()[CacheKind], 0), err
}
