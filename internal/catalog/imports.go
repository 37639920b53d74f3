package catalog

import (
	"context"
	"database/sql"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// InsertSnapshot stores a snapshot that belongs to no sandbox.
func (c *Catalog) InsertSnapshot(ctx context.Context, snap sandbox.Snapshot) error {
	return c.write(ctx, func(ctx context.Context, tx *sql.Tx) error { return insertSnapshot(ctx, tx, snap) })
}
