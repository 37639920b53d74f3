package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Snapshot stores the files of a volume as they are at one moment, durably.
func (k *Keeper) Snapshot(ctx context.Context, id string, kind sandbox.SnapshotKind) (snap sandbox.VolumeSnapshot, err error) {
	err = k.Use(ctx, id, func(ctx context.Context, v *Volume) error {
		record, err := k.Catalog.VolumeByID(ctx, id)
		if err != nil {
			return err
		}
		if record.Node != k.Node {
			return sandbox.ErrNotHere
		}
		snap, err = k.store(ctx, v, record, kind)
		if err != nil && ctx.Err() != nil {
			return sandbox.ErrNotHere // The volume is leaving.
		}
		return err
	})
	return snap, snapshot.Explain(err)
}

func (k *Keeper) store(ctx context.Context, v *Volume, record sandbox.Volume, kind sandbox.SnapshotKind) (sandbox.VolumeSnapshot, error) {
	snap := sandbox.VolumeSnapshot{ID: sandbox.NewID("vs"), Team: record.Team, VolumeID: record.ID, Kind: kind, OffHost: k.Objects.OffHost()}
	// One at a time, since each takes a copy of the volume's files.
	leave, err := k.packing.Lock(ctx, record.Team)
	if err != nil {
		return snap, err
	}
	defer leave()
	ctx = k.Store.Disk.For(ctx, record.Team, budget.Work)
	work, err := os.MkdirTemp(k.Store.dir, durable.TempPrefix)
	if err != nil {
		return snap, err
	}
	defer hostfs.RemoveAll(work)
	if snap.CreatedAt, snap.UsedBytes, err = v.pack(ctx, work); err != nil {
		return snap, err
	}
	defer k.Objects.Hold(snap.ID)()
	if _, err := k.Objects.Put(ctx, snap.ID, work); err != nil {
		return snap, err
	}
	return snap, k.Catalog.InsertVolumeSnapshot(ctx, record, snap)
}

// CreateFrom makes a volume with the files of a snapshot, unless the node is giving its volumes up.
func (k *Keeper) CreateFrom(ctx context.Context, id string, snap sandbox.VolumeSnapshot) error {
	if k.closed.Load() {
		return sandbox.ErrNotHere
	}
	return k.restore(k.Store.Disk.For(ctx, snap.Team, budget.Work), id, snap.ID, snap.UsedBytes)
}

// restore publishes a volume's directory with the content of a snapshot's object.
func (k *Keeper) restore(ctx context.Context, id, object string, size int64) error {
	work, err := os.MkdirTemp(k.Store.dir, durable.TempPrefix)
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(work)
	claim := budget.OpenClaim(ctx)
	defer claim.Close()
	if err := claim.Expect(size); err != nil {
		return err
	}
	if err := k.Objects.Get(ctx, object, work); err != nil {
		return err
	}
	claim.Close()
	made := filepath.Join(work, id)
	if err := os.Mkdir(made, 0o700); err != nil {
		return err
	}
	if err := unpack(ctx, work, filepath.Join(made, filesDir)); err != nil {
		return snapshot.Explain(err)
	}
	dir, err := os.Open(made)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return err
	}
	return durable.Rename(made, filepath.Join(k.Store.dir, id))
}

// RunSchedule snapshots each volume that has changed, at most once in an interval, and
// salvages what [Keeper.DropTaken] set aside. With no interval it only salvages. It returns when ctx ends.
func (k *Keeper) RunSchedule(ctx context.Context, interval time.Duration) {
	// notBefore spaces the snapshots of a large volume, so that they take at most a tenth of the time.
	notBefore := map[string]time.Time{}
	for {
		err := k.salvage(ctx)
		if interval > 0 {
			err = errors.Join(err, k.snapshotDue(ctx, interval, notBefore))
		}
		if err != nil && ctx.Err() == nil {
			slog.Error("snapshot volumes", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(cmp.Or(interval/4, time.Minute), time.Minute)):
		}
	}
}

func (k *Keeper) snapshotDue(ctx context.Context, interval time.Duration, notBefore map[string]time.Time) error {
	ids, failures := k.Catalog.VolumesOnNode(ctx, k.Node)
	maps.DeleteFunc(notBefore, func(_ string, at time.Time) bool { return at.Before(time.Now()) })
	for id := range ids {
		if _, waits := notBefore[id]; waits || ctx.Err() != nil {
			continue
		}
		began := time.Now()
		due, err := k.changedSinceSnapshot(ctx, id)
		if due {
			_, err = k.Snapshot(ctx, id, sandbox.SnapshotRolling)
			notBefore[id] = began.Add(max(interval, 10*time.Since(began)))
		}
		if err != nil && !errors.Is(err, sandbox.ErrNotHere) && sandbox.CodeOf(err) != sandbox.CodeVolumeNotFound {
			failures = errors.Join(failures, fmt.Errorf("volume %s: %w", id, err))
		}
	}
	return failures
}

func (k *Keeper) changedSinceSnapshot(ctx context.Context, id string) (changed bool, err error) {
	snaps, err := k.Catalog.VolumeSnapshots(ctx, id)
	if err != nil {
		return false, err
	}
	newest := slices.IndexFunc(snaps, func(s sandbox.VolumeSnapshot) bool { return s.Kind != sandbox.SnapshotSalvaged })
	if newest < 0 {
		return true, nil
	}
	err = k.Use(ctx, id, func(_ context.Context, v *Volume) error {
		v.mu.Lock()
		defer v.mu.Unlock()
		changed = v.changedAt.After(snaps[newest].CreatedAt)
		return nil
	})
	return changed, err
}
