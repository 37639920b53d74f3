package catalog

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// MoveSnapshotName gives to the name that from has, in one transaction.
func (c *Catalog) MoveSnapshotName(ctx context.Context, from, to sandbox.Snapshot) error {
	from.Name, to.Name = "", from.Name
	return c.write(ctx, from.Team, func(ctx context.Context, tx session) error {
		for _, snap := range []sandbox.Snapshot{from, to} {
			gone := sandbox.Errorf(sandbox.CodeConflict, "snapshot %s was deleted meanwhile", snap.ID).WithHint("Try again.")
			_, err := oneRecord[sandbox.Snapshot](ctx, tx, gone,
				`UPDATE snapshots SET name = $2, record = $3 WHERE id = $1 RETURNING record`, snap.ID, orNull(snap.Name), record(snap))
			if isDuplicate(err) {
				return SnapshotNameTaken(snap.Name)
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}
