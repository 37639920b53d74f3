package native

import (
	"context"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) volumeSnapshotRoutes() {
	route(a, op("snapshotVolume", "POST /volumes/{volume}/snapshots", "Snapshot a volume's files", status(http.StatusCreated),
		describe("Answers once the snapshot is durable. Create a volume from it to get the files back.")),
		func(ctx context.Context, caller sandbox.Caller, in *VolumePath) (v1.VolumeSnapshot, error) {
			snap, err := a.svc.SnapshotVolume(ctx, caller, in.Volume)
			return wireVolumeSnapshot(snap), err
		})
	route(a, op("listVolumeSnapshots", "GET /volumes/{volume}/snapshots", "List a volume's snapshots, newest first"),
		func(ctx context.Context, caller sandbox.Caller, in *VolumePath) (v1.Page[v1.VolumeSnapshot], error) {
			snaps, err := a.svc.VolumeSnapshots(ctx, caller, in.Volume)
			return v1.NewPage(snaps, "", wireVolumeSnapshot), err
		})
	action(a, op("deleteVolumeSnapshot", "DELETE /volume-snapshots/{snapshot}", "Delete a snapshot of a volume"),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			Snapshot string `path:"snapshot" doc:"The snapshot's id."`
		}) error {
			return a.svc.DeleteVolumeSnapshot(ctx, caller, in.Snapshot)
		})
}

func wireVolumeSnapshot(s sandbox.VolumeSnapshot) v1.VolumeSnapshot {
	return v1.VolumeSnapshot{ID: s.ID, VolumeID: s.VolumeID, Kind: string(s.Kind), CreatedAt: s.CreatedAt, UsedBytes: s.UsedBytes, OffHost: s.OffHost}
}
