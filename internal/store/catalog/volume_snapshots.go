package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// keptRolling is how many of a volume's scheduled snapshots are kept.
	keptRolling = 3
	// maxVolumeCheckpoints bounds those that were asked for.
	maxVolumeCheckpoints = 100
)

// InsertVolumeSnapshot stores a snapshot of a volume as it was seen, and thins the scheduled ones.
// Unless the snapshot is salvaged, it fails with [sandbox.ErrNotHere] if the volume has been rewound since.
func (c *Catalog) InsertVolumeSnapshot(ctx context.Context, seen sandbox.Volume, snap sandbox.VolumeSnapshot) error {
	return c.write(ctx, seen.Team, func(ctx context.Context, tx session) error {
		v, err := volumeByID(ctx, tx, seen.ID)
		if err != nil {
			return err
		}
		if v.Rewinds != seen.Rewinds && snap.Kind != sandbox.SnapshotSalvaged {
			return sandbox.ErrNotHere
		}
		others, err := texts(ctx, tx, `SELECT id FROM volume_snapshots WHERE volume_id = $1 AND kind = $2 ORDER BY created_at DESC`, v.ID, snap.Kind)
		if err != nil {
			return err
		}
		if snap.Kind == sandbox.SnapshotCheckpoint && len(others) >= maxVolumeCheckpoints {
			return sandbox.Errorf(sandbox.CodeQuotaExceeded, "a volume can have %d checkpoints", maxVolumeCheckpoints).WithHint("Delete one first.")
		}
		for i := keptRolling - 1; snap.Kind == sandbox.SnapshotRolling && i < len(others); i++ {
			if _, err := tx.exec(ctx, `DELETE FROM volume_snapshots WHERE id = $1`, others[i]); err != nil {
				return err
			}
		}
		_, err = tx.exec(ctx, `INSERT INTO volume_snapshots (id, team, volume_id, kind, size_bytes, created_at, record) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			snap.ID, snap.Team, snap.VolumeID, snap.Kind, snap.UsedBytes, snap.CreatedAt.UnixNano(), record(snap))
		return err
	})
}

// VolumeSnapshots returns a volume's snapshots, newest first.
func (c *Catalog) VolumeSnapshots(ctx context.Context, volumeID string) ([]sandbox.VolumeSnapshot, error) {
	return records[sandbox.VolumeSnapshot](ctx, c.reader, `SELECT record FROM volume_snapshots WHERE volume_id = $1 ORDER BY created_at DESC`, volumeID)
}

// VolumeSnapshot returns team's snapshot of a volume.
func (c *Catalog) VolumeSnapshot(ctx context.Context, team, id string) (sandbox.VolumeSnapshot, error) {
	missing := sandbox.Errorf(sandbox.CodeSnapshotNotFound, "the volume snapshot %.140q was not found", id).
		WithHint("List a volume's snapshots to see which exist.")
	return oneRecord[sandbox.VolumeSnapshot](ctx, c.reader, missing, `SELECT record FROM volume_snapshots WHERE team = $1 AND id = $2`, team, id)
}

// DeleteVolumeSnapshot removes a record, and leaves its content to the store's collection.
func (c *Catalog) DeleteVolumeSnapshot(ctx context.Context, snap sandbox.VolumeSnapshot) error {
	_, err := c.execIn(ctx, snap.Team, `DELETE FROM volume_snapshots WHERE id = $1`, snap.ID)
	return err
}

// RewindVolume takes a volume from a lost node: the next node to use it restores its newest
// snapshot. It does nothing if there is none, or if the node has come back.
func (c *Catalog) RewindVolume(ctx context.Context, id, node string, now time.Time) (rewound bool, err error) {
	seen, err := c.VolumeByID(ctx, id)
	if err != nil {
		return false, err
	}
	err = c.write(ctx, seen.Team, func(ctx context.Context, tx session) error {
		v, err := volumeByID(ctx, tx, id)
		if err != nil || v.Node != node {
			return err
		}
		snaps, err := records[sandbox.VolumeSnapshot](ctx, tx,
			`SELECT record FROM volume_snapshots WHERE volume_id = $1 AND kind <> $2 ORDER BY created_at DESC LIMIT 1`, id, sandbox.SnapshotSalvaged)
		if len(snaps) == 0 {
			return err
		}
		if rewound, err = holdLost(ctx, tx, node); !rewound {
			return err
		}
		to := snaps[0]
		v.Node, v.Object, v.FromSnapshot, v.UsedBytes = "", to.ID, true, to.UsedBytes
		v.Rewinds++
		v.Rewind = &sandbox.Rewind{At: now, Cause: sandbox.CauseNodeLost, To: to.CreatedAt, SnapshotID: to.ID}
		if err := putVolume(ctx, tx, v); err != nil {
			return err
		}
		return reportRewind(ctx, tx, v)
	})
	return rewound && err == nil, err
}

// reportRewind adds an event for each sandbox that mounts v or, if none does, one with no sandbox.
func reportRewind(ctx context.Context, tx session, v sandbox.Volume) error {
	users, err := records[sandbox.Sandbox](ctx, tx, `SELECT s.record FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id
		WHERE m.volume_id = $1 AND s.state <> $2`, v.ID, sandbox.Ended)
	if len(users) == 0 {
		users = []sandbox.Sandbox{{Team: v.Team}}
	}
	detail := fmt.Sprintf("volume %s is back at its snapshot %s, of %s", v.Name, v.Rewind.SnapshotID, v.Rewind.To.UTC().Format(time.RFC3339))
	for i := 0; err == nil && i < len(users); i++ {
		err = insertEvent(ctx, tx, users[i], sandbox.Event{At: v.Rewind.At, Type: sandbox.EventVolumeRewound, Cause: v.Rewind.Cause, Detail: detail})
	}
	return err
}
