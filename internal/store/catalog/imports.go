package catalog

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// InsertSnapshot stores a snapshot that belongs to no sandbox.
func (c *Catalog) InsertSnapshot(ctx context.Context, snap sandbox.Snapshot) error {
	return c.write(ctx, snap.Team, func(ctx context.Context, tx session) error { return insertSnapshot(ctx, tx, snap) })
}
