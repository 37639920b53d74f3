package local

import (
	"context"
	"errors"
	"io"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// Volumes is the [control.Volumes] of a single host.
type Volumes struct{ Keeper *volume.Keeper }

// Create makes an empty volume.
func (s Volumes) Create(_ context.Context, id string) (string, error) {
	if err := s.Keeper.Store.Create(id); err != nil {
		return "", errors.Join(err, s.Keeper.Store.Remove(id))
	}
	return s.Keeper.Node, nil
}

// Open returns a volume's files.
func (s Volumes) Open(_ context.Context, v sandbox.Volume) (volume.Files, error) {
	return s.Keeper.Store.Open(v)
}

// Usage returns what counts against a volume's quota.
func (s Volumes) Usage(_ context.Context, v sandbox.Volume) (int64, error) {
	files, err := s.Keeper.Store.Open(v)
	if err != nil {
		return 0, err
	}
	used, _ := files.Usage()
	return used, nil
}

// SetQuota puts the record's quota in force.
func (s Volumes) SetQuota(_ context.Context, v sandbox.Volume) error {
	files, err := s.Keeper.Store.Open(v)
	if err != nil {
		return err
	}
	files.SetQuota(v.QuotaMiB)
	return nil
}

// Remove deletes a volume's files.
func (s Volumes) Remove(ctx context.Context, v sandbox.Volume) error {
	return s.Keeper.Remove(context.WithoutCancel(ctx), v.ID)
}

// Snapshot stores a volume's files as they are now.
func (s Volumes) Snapshot(ctx context.Context, v sandbox.Volume) (sandbox.VolumeSnapshot, error) {
	return s.Keeper.Snapshot(ctx, v.ID, sandbox.SnapshotCheckpoint)
}

// CreateFrom makes a volume with a snapshot's files.
func (s Volumes) CreateFrom(ctx context.Context, id string, snap sandbox.VolumeSnapshot) (string, error) {
	return s.Keeper.Node, s.Keeper.CreateFrom(ctx, id, snap)
}

// Server is a [volume.Attacher].
func (s Volumes) Server(ctx context.Context, id string) (volume.Server, error) {
	record, err := s.Keeper.Catalog.VolumeByID(ctx, id)
	if err != nil {
		return nil, err
	}
	files, err := s.Keeper.Store.Open(record)
	return func(_ context.Context, conn io.ReadWriteCloser, readOnly bool) error {
		return files.Serve(conn, readOnly)
	}, err
}
