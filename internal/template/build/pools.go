package build

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// SyncPools tells the host of every template's warm pools, as their tags and settings are now.
func (b *Builder) SyncPools(ctx context.Context) {
	b.syncing.Lock()
	defer b.syncing.Unlock()
	templates, err := b.config.Catalog.Templates(context.WithoutCancel(ctx), "", sandbox.PageRequest{})
	if err != nil {
		b.config.Log.Error("reading the templates' warm pools", "error", err)
		return
	}
	var targets []sandbox.PoolTarget
	for _, t := range templates.Items {
		for _, pool := range t.Pools {
			if tag, ok := t.Tag(pool.Tag); ok {
				size := pool.Resources.Or(tag.Resources).Or(b.config.DefaultResources)
				targets = append(targets, sandbox.PoolTarget{Image: tag.Image, Resources: size, Min: pool.Min, Max: pool.Max})
			}
		}
	}
	b.config.Host.SetPools(targets)
}
