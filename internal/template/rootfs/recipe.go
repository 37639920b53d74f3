package rootfs

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// formatVersion is part of every recipe. A snapshot depends on its root's exact bytes, and
// keeps only the recipe. So a change to the bytes that the same inputs give takes a new
// version, and every older version must go on giving the bytes that it gave.
const (
	// firstVersion is that of release f4e83df.
	firstVersion = 2
	// trustVersion adds what [spreadTrust] does.
	trustVersion  = 3
	formatVersion = trustVersion
)

// recipe is all that a root's bytes depend on. The hash of its encoding is the root's digest.
type recipe struct {
	version int
	layers  []sandbox.Layer
	ca      string
	dns     netip.Addr
}

func (s *Store) recipeOf(layers []sandbox.Layer) recipe {
	return recipe{formatVersion, append([]sandbox.Layer{}, layers...), string(s.config.Gateway.CA), s.config.Gateway.DNS}
}

func (r *recipe) fields() []any { return []any{&r.version, &r.layers, &r.ca, &r.dns} }

func (r recipe) encode() []byte {
	data, _ := json.Marshal(r.fields()) // They always encode.
	return data
}

func (r recipe) digest() string { return layerstore.Digest(r.encode()) }

func (s *Store) putRecipe(r recipe) error {
	if path := s.recipes.Use(r.digest()); !exists(path) {
		return durable.WriteFile(path, r.encode(), 0o400)
	}
	return nil
}

// Adopt gives a recipe to the root that release f4e83df stored for layers, so that it becomes part of the cache.
func (s *Store) Adopt(layers []sandbox.Layer) error {
	r := s.recipeOf(layers)
	r.version = firstVersion
	if !exists(s.kept.File(r.digest())) {
		return nil
	}
	return s.putRecipe(r)
}

// readRecipe fails with [fs.ErrNotExist] if neither this host nor its cluster has one.
func (s *Store) readRecipe(ctx context.Context, digest string) (r recipe, err error) {
	path := s.recipes.Use(digest)
	if err := s.config.Layers.Shared.Fetch(ctx, filestore.Recipe, digest, path, 0o400); err != nil {
		return r, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	if fields := r.fields(); json.Unmarshal(data, &fields) != nil || r.digest() != digest {
		return r, fmt.Errorf("%s is damaged", path)
	}
	if r.version < firstVersion || r.version > formatVersion {
		return r, fmt.Errorf("the root %s has version %d, which this brig does not know", digest, r.version)
	}
	return r, nil
}
