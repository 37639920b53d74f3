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

// LocalNameTaken reports that a sandbox already has a snapshot that it calls name.
func LocalNameTaken(name string) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeAlreadyExists, "the sandbox already has a checkpoint named %q", name).
		WithHint("Choose another name, or delete that checkpoint.")
}

// SetLocalName stores snap's LocalName.
func (c *Catalog) SetLocalName(ctx context.Context, snap sandbox.Snapshot) error {
	return c.write(ctx, snap.Team, func(ctx context.Context, tx session) error {
		_, err := oneRecord[sandbox.Snapshot](ctx, tx, snapshotNotFound(snap.ID),
			`UPDATE snapshots SET local_name = $2, record = $3 WHERE id = $1 RETURNING record`, snap.ID, snap.LocalName, record(snap))
		if isDuplicate(err) {
			return LocalNameTaken(snap.LocalName)
		}
		return err
	})
}

// LocalSnapshot returns the snapshot that a sandbox calls name.
func (c *Catalog) LocalSnapshot(ctx context.Context, sandboxID, name string) (sandbox.Snapshot, error) {
	return oneRecord[sandbox.Snapshot](ctx, c.reader, snapshotNotFound(name),
		`SELECT record FROM snapshots WHERE sandbox_id = $1 AND local_name = $2`, sandboxID, name)
}
