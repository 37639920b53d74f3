package control

import (
	"cmp"
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// SnapshotVolume takes a snapshot of a volume, which is kept until it or the volume is deleted.
func (s *Service) SnapshotVolume(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.VolumeSnapshot, error) {
	v, err := s.Volume(ctx, caller, ref)
	if err != nil {
		return sandbox.VolumeSnapshot{}, err
	}
	if err := s.catalog.CheckStorage(ctx, caller.Team, 1); err != nil {
		return sandbox.VolumeSnapshot{}, err
	}
	return s.config.Volumes.Snapshot(ctx, v)
}

// VolumeSnapshots returns a volume's snapshots, newest first.
func (s *Service) VolumeSnapshots(ctx context.Context, caller sandbox.Caller, ref string) ([]sandbox.VolumeSnapshot, error) {
	v, err := s.Volume(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	return s.catalog.VolumeSnapshots(ctx, v.ID)
}

func (s *Service) volumeSnapshot(ctx context.Context, caller sandbox.Caller, id string) (sandbox.VolumeSnapshot, error) {
	if err := requireScope(caller, sandbox.ScopeVolumes); err != nil {
		return sandbox.VolumeSnapshot{}, err
	}
	return s.catalog.VolumeSnapshot(ctx, caller.Team, id)
}

// DeleteVolumeSnapshot removes a snapshot of a volume.
func (s *Service) DeleteVolumeSnapshot(ctx context.Context, caller sandbox.Caller, id string) error {
	snap, err := s.volumeSnapshot(ctx, caller, id)
	if err != nil {
		return err
	}
	return s.catalog.DeleteVolumeSnapshot(ctx, snap)
}

// CreateVolumeFrom is [Service.CreateVolume] with the files of a snapshot. A zero quota is that of the snapshot's volume.
func (s *Service) CreateVolumeFrom(ctx context.Context, caller sandbox.Caller, name string, quotaMiB int64, snapshotID string) (sandbox.Volume, error) {
	snap, err := s.volumeSnapshot(ctx, caller, snapshotID)
	if err != nil {
		return sandbox.Volume{}, err
	}
	source, err := s.catalog.VolumeByID(ctx, snap.VolumeID)
	if err != nil {
		return sandbox.Volume{}, err
	}
	neededMiB := (snap.UsedBytes + 1<<20 - 1) >> 20
	if quotaMiB = cmp.Or(quotaMiB, max(source.QuotaMiB, neededMiB)); quotaMiB < neededMiB {
		return sandbox.Volume{}, invalid("the snapshot needs a quota of %d MiB, not %d", neededMiB, quotaMiB)
	}
	return s.createVolume(ctx, caller, name, quotaMiB, func(ctx context.Context, id string) (string, error) {
		return s.config.Volumes.CreateFrom(ctx, id, snap)
	})
}
