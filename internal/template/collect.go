package template

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/template/builtin"

	"github.com/brig-sandbox/brig/internal/lib/dirlock"
)

const (
	// CollectGrace is how long collection should spare what was last asked for:
	// time enough for a create to record the sandbox that uses it.
	CollectGrace = 10 * time.Minute
	// sharedGrace is how long an image is spared for other nodes, whose work this one can't see: longer than any build.
	sharedGrace = 4 * time.Hour
	// cacheRetention is how long an unused pull, upload or step stays cached.
	cacheRetention = 7 * 24 * time.Hour
	// buildRetention is how long the record and log of a build with no tag stay.
	buildRetention = 30 * 24 * time.Hour
)

// Collect deletes the images, layers and roots that no tag, sandbox, snapshot
// or cache entry needs, unless they were asked for within grace. It returns the bytes freed.
func (s *Store) Collect(ctx context.Context, grace time.Duration) (int64, error) {
	unlock, err := dirlock.Lock(ctx, s.layers.Path()) // A backup holds it while it links files.
	if err != nil {
		return 0, err
	}
	defer unlock()
	now := time.Now()
	if err := s.catalog.ExpireLayerCache(ctx, now.Add(-cacheRetention)); err != nil {
		return 0, err
	}
	if err := s.catalog.ExpireBuilds(ctx, now.Add(-buildRetention)); err != nil {
		return 0, err
	}
	idleSince := s.heldSince(now.Add(-grace))
	layers, roots, err := s.pruneImages(ctx, idleSince)
	if err != nil {
		return 0, err
	}
	cached, err := s.catalog.LayerCache(ctx)
	if err != nil {
		return 0, err
	}
	for _, recipe := range builtin.Recipes {
		system, _ := recipe.System(s.layers)
		cached = append(cached, system)
	}
	for _, layer := range slices.Concat(cached...) {
		layers[layer.Digest] = true
	}
	layerBytes, layerErr := s.layers.Prune(layers, idleSince)
	rootBytes, rootErr := s.roots.Prune(roots, layers, idleSince)
	return layerBytes + rootBytes, errors.Join(layerErr, rootErr, s.config.Shared.Expire(ctx, filestore.Layer, layers),
		s.config.Shared.Expire(ctx, filestore.Root, roots), s.config.Shared.Expire(ctx, filestore.Recipe, roots))
}

// Digests lists the images that have not been collected.
func (s *Store) Digests(ctx context.Context) ([]string, error) { return s.catalog.ImageDigests(ctx) }

// pruneImages deletes unused images, and returns the layers and roots that are still needed.
func (s *Store) pruneImages(ctx context.Context, idleSince time.Time) (layers, roots map[string]bool, err error) {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	keep, err := s.catalog.ImagesInUse(ctx)
	if err != nil {
		return nil, nil, err
	}
	if roots, err = s.catalog.RootsInUse(ctx); err != nil {
		return nil, nil, err
	}
	for _, digest := range s.usedSince(idleSince) {
		keep[digest] = true
	}
	markedBefore := time.Now()
	if s.catalog.Shared() {
		markedBefore = idleSince.Add(-sharedGrace)
	}
	images, err := s.catalog.PruneImages(ctx, keep, markedBefore)
	layers = map[string]bool{}
	for _, image := range images {
		roots[s.roots.Digest(image.Layers)] = true
		err = errors.Join(err, s.roots.Adopt(image.Layers))
		for _, layer := range image.Layers {
			layers[layer.Digest] = true
		}
	}
	return layers, roots, err
}
