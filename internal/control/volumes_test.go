package control_test

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/control/controltest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestAVolumesRecordAndFilesGoTogether(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		wantInvalid(t, errorOf(f.CreateVolume(f.ctx, f.us, "a.b", 0)), "volume name")
		wantInvalid(t, errorOf(f.CreateVolume(f.ctx, f.us, "data", -1)), "quota")
		v := must(f.CreateVolume(f.ctx, f.us, "data", 0))
		wantCode(t, errorOf(f.CreateVolume(f.ctx, f.us, "data", 0)), sandbox.CodeAlreadyExists)
		wantInvalid(t, errorOf(f.SetVolumeQuota(f.ctx, f.us, "data", 0)), "quota")
		must(f.SetVolumeQuota(f.ctx, f.us, "data", 7))
		same(t, f.Disks.Quotas(), map[string]int64{v.ID: 7})
		check(f.DeleteVolume(f.ctx, f.us, "data"))
		same(t, len(f.Disks.Quotas()), 0)
		same(t, must(f.VolumeUsage(f.ctx, v)), 0)
	})
}

func TestAVolumesTokenOpensThatVolumeAlone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		v, other := must(f.CreateVolume(f.ctx, f.us, "a", 0)), must(f.CreateVolume(f.ctx, f.us, "b", 0))
		same(t, f.VolumeToken(f.them, v), "")
		same(t, f.VolumeToken(f.scoped(sandbox.ScopeSandboxes), v), "")
		token := f.VolumeToken(f.us, v)
		same[any](t, must(f.VolumeFilesByToken(f.ctx, v.ID, token)), controltest.Files{VolumeID: v.ID})
		wantCode(t, errorOf(f.VolumeFilesByToken(f.ctx, other.ID, token)), sandbox.CodeUnauthenticated)
		wantCode(t, errorOf(f.VolumeFilesByToken(f.ctx, v.ID, "")), sandbox.CodeUnauthenticated)
		check(f.DeleteVolume(f.ctx, f.us, v.ID))
		wantCode(t, errorOf(f.VolumeFilesByToken(f.ctx, v.ID, token)), sandbox.CodeVolumeNotFound)
	})
}

func TestMountsMayNotOverlap(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		must(f.CreateVolume(f.ctx, f.us, "data", 0))
		for cause, paths := range map[string][]string{
			`at "data"`:        {"data"},
			`at "/a\n"`:        {"/a\n"},
			"overlaps /.brig":  {"/"},
			"overlaps /proc":   {"/mnt/../proc/1"},
			"overlaps /mnt/a":  {"/mnt/a", "/mnt/ab", "/mnt/a/b"},
			"mount 16 volumes": make([]string, 17),
		} {
			var req control.CreateRequest
			for _, path := range paths {
				req.Volumes = append(req.Volumes, sandbox.VolumeMount{Name: "data", Path: path})
			}
			wantInvalid(t, f.createError(req), cause)
		}
	})
}
