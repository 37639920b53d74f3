package build

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// poolKey identifies one of a host's warm pools. Several tags may mean the same one.
type poolKey struct {
	image string
	size  sandbox.Resources
}

type poolBounds struct {
	// team pays for the pool. It is empty for a built-in template's.
	team             string
	minSize, maxSize int
}

// SyncPools tells the host of every template's warm pools, as their tags and settings are now.
func (b *Builder) SyncPools(ctx context.Context) {
	b.syncing.Lock()
	defer b.syncing.Unlock()
	templates, err := b.config.Catalog.Templates(context.WithoutCancel(ctx), "", sandbox.PageRequest{})
	if err != nil {
		b.config.Log.Error("reading the templates' warm pools", "error", err)
		return
	}
	pools := map[poolKey]poolBounds{}
	for _, t := range templates.Items {
		for _, pool := range t.Pools {
			if tag, ok := t.Tag(pool.Tag); ok {
				key := poolKey{tag.Image, pool.Resources.Or(tag.Resources).Or(b.config.DefaultResources)}
				// Of templates that share an image, the one that asks for the most pays.
				bounds := pools[key]
				if pool.Max >= bounds.maxSize {
					bounds.team = t.Team
				}
				pools[key] = poolBounds{bounds.team, max(bounds.minSize, pool.Min), max(bounds.maxSize, pool.Max)}
			}
		}
	}
	for _, t := range templates.Items {
		if tag, ok := t.Tag(sandbox.DefaultTag); ok && t.ID == sandbox.BaseTemplate {
			key := poolKey{tag.Image, tag.Resources.Or(b.config.DefaultResources)}
			if _, set := pools[key]; !set {
				pools[key] = poolBounds{"", b.config.BasePool, b.config.BasePool}
			}
		}
	}
	for key := range b.warmPools {
		if _, stays := pools[key]; !stays {
			b.config.Host.ClearPool(key.image, key.size)
		}
	}
	for key, bounds := range pools {
		if old, known := b.warmPools[key]; !known || old != bounds {
			b.config.Host.SetPool(bounds.team, key.image, key.size, bounds.minSize, bounds.maxSize)
		}
	}
	b.warmPools = pools
}
