package catalog

import (
	"fmt"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestAPruneSparesTheUploadsOfBuilds(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx := t.Context()
		for source, second := range map[string]int{"step": 9, UploadPrefix + "old": 0, UploadPrefix + "new": 9} {
			check(c.CacheLayers(ctx, ours, source, []sandbox.Layer{{Digest: source}}, at(second)))
		}
		prune := func() (left int) {
			check(c.EmptyLayerCache(ctx, ours, at(5)))
			return len(must(c.LayerCache(ctx)))
		}
		template := tagged(t, c, ours, "app", sandbox.Layer{Digest: "own"})
		check(c.InsertBuild(ctx, sandbox.Build{ID: "b", Team: ours, TemplateID: template.ID, Status: sandbox.BuildRunning, CreatedAt: dawn}))
		same(t, prune(), 2)
		must(c.exec(ctx, `DELETE FROM template_builds`))
		same(t, prune(), 1)
	})
}

func TestAVolumesSnapshotsAreBounded(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, v := t.Context(), volume("v", "data")
		check(c.InsertVolume(ctx, v, 1))
		take := func(kind sandbox.SnapshotKind, second int) error {
			return c.InsertVolumeSnapshot(ctx, v, sandbox.VolumeSnapshot{
				ID: fmt.Sprint(kind, second), Team: ours, VolumeID: v.ID, Kind: kind, UsedBytes: 1, CreatedAt: at(second),
			})
		}
		for second := range maxVolumeCheckpoints {
			check(take(sandbox.SnapshotCheckpoint, second))
		}
		wantCode(t, take(sandbox.SnapshotCheckpoint, 500), sandbox.CodeQuotaExceeded)
		for second := range 5 {
			check(take(sandbox.SnapshotRolling, 1000+second))
		}
		all := must(c.VolumeSnapshots(ctx, v.ID))
		same(t, []any{len(all), all[0].ID, all[keptRolling-1].ID}, []any{maxVolumeCheckpoints + keptRolling, "rolling1004", "rolling1002"})
		same(t, must(c.Storage(ctx, ours)).Snapshots, maxVolumeCheckpoints)
	})
}
