package catalog

import (
	"context"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// InsertVolume stores a new volume, unless its name is taken or its team has limit volumes already.
func (c *Catalog) InsertVolume(ctx context.Context, v sandbox.Volume, limit int) error {
	return c.write(ctx, v.Team, func(ctx context.Context, tx session) error {
		var count int
		if err := tx.row(ctx, `SELECT COUNT(*) FROM volumes WHERE team = $1`, v.Team).Scan(&count); err != nil {
			return err
		}
		if count >= limit {
			return sandbox.Errorf(sandbox.CodeQuotaExceeded, "a team can have %d volumes", limit).WithHint("Delete one first.")
		}
		_, err := tx.exec(ctx, `INSERT INTO volumes (id, team, name, node, created_at, record) VALUES ($1, $2, $3, $4, $5, $6)`,
			v.ID, v.Team, v.Name, v.Node, v.CreatedAt.UnixNano(), record(v))
		if isDuplicate(err) {
			return sandbox.Errorf(sandbox.CodeAlreadyExists, "a volume named %q already exists", v.Name).
				WithHint("Use that volume, or choose another name.")
		}
		return err
	})
}

// Volume returns team's volume with ref as its id or, failing that, its name.
func (c *Catalog) Volume(ctx context.Context, team, ref string) (sandbox.Volume, error) {
	return oneRecord[sandbox.Volume](ctx, c.reader, sandbox.VolumeNotFound(ref),
		`SELECT record FROM volumes WHERE team = $1 AND (id = $2 OR name = $2) ORDER BY id = $2 DESC`, team, ref)
}

// VolumeByID returns a volume of any team.
func (c *Catalog) VolumeByID(ctx context.Context, id string) (sandbox.Volume, error) {
	return volumeByID(ctx, c.reader, id)
}

func volumeByID(ctx context.Context, q session, id string) (sandbox.Volume, error) {
	return oneRecord[sandbox.Volume](ctx, q, sandbox.VolumeNotFound(id), `SELECT record FROM volumes WHERE id = $1`, id)
}

func putVolume(ctx context.Context, tx session, v sandbox.Volume) error {
	_, err := tx.exec(ctx, `UPDATE volumes SET node = $2, object = $3, record = $4 WHERE id = $1`, v.ID, v.Node, orNull(v.Object), record(v))
	return err
}

// Volumes returns one page of team's volumes.
func (c *Catalog) Volumes(ctx context.Context, team string, p sandbox.PageRequest) (sandbox.Page[sandbox.Volume], error) {
	var f filter
	f.and("team = ?", team)
	return page(ctx, c.reader, "volumes", f, p, func(v sandbox.Volume) (time.Time, string) { return v.CreatedAt, v.ID })
}

// VolumesOnNode returns the ids of the volumes whose files node holds.
func (c *Catalog) VolumesOnNode(ctx context.Context, node string) (map[string]bool, error) {
	return textSet(ctx, c.reader, `SELECT id FROM volumes WHERE node = $1`, node)
}

// UpdateVolume stores what edit makes of a volume's quota and whereabouts. If edit fails, nothing is stored.
func (c *Catalog) UpdateVolume(ctx context.Context, seen sandbox.Volume, edit func(*sandbox.Volume) error) (v sandbox.Volume, err error) {
	err = c.write(ctx, seen.Team, func(ctx context.Context, tx session) error {
		v, err = oneRecord[sandbox.Volume](ctx, tx, sandbox.VolumeNotFound(seen.Name), `SELECT record FROM volumes WHERE id = $1`, seen.ID)
		if err != nil {
			return err
		}
		if err := edit(&v); err != nil {
			return err
		}
		return putVolume(ctx, tx, v)
	})
	return v, err
}

// DeleteVolume removes a volume's record, unless a sandbox that has not ended mounts it.
func (c *Catalog) DeleteVolume(ctx context.Context, v sandbox.Volume) error {
	return c.write(ctx, v.Team, func(ctx context.Context, tx session) error {
		users, err := texts(ctx, tx, `SELECT s.id FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id
			WHERE m.volume_id = $1 AND s.state <> $2 ORDER BY s.id LIMIT 5`, v.ID, sandbox.Ended)
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return sandbox.Errorf(sandbox.CodeConflict, "volume %q is mounted in sandboxes, among them %s", v.Name, strings.Join(users, ", ")).
				WithHint("Delete those sandboxes first. Paused ones count too.")
		}
		_, err = oneRecord[sandbox.Volume](ctx, tx, sandbox.VolumeNotFound(v.Name), `DELETE FROM volumes WHERE id = $1 RETURNING record`, v.ID)
		return err
	})
}

// insertMounts records the volumes of a new sandbox. It fails if one has just been deleted.
func insertMounts(ctx context.Context, tx session, sb sandbox.Sandbox) error {
	for _, mount := range sb.Volumes {
		_, err := oneRecord[sandbox.Volume](ctx, tx, sandbox.VolumeNotFound(mount.Name), `SELECT record FROM volumes WHERE id = $1`, mount.VolumeID)
		if err == nil {
			_, err = tx.exec(ctx, `INSERT INTO volume_mounts (volume_id, sandbox_id) VALUES ($1, $2) ON CONFLICT DO NOTHING`, mount.VolumeID, sb.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
