package controltest

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// Volumes is a [control.Volumes] that keeps no files. The real store gives
// them to the sandboxes' user, which takes root.
type Volumes struct {
	catalog *catalog.Catalog

	mu     sync.Mutex
	quotas map[string]int64 // guarded by mu
}

// Files is what [Volumes.Open] returns. It only says which volume was opened.
type Files struct {
	volume.Files
	VolumeID string
}

// Quotas returns the id of every volume, with the quota last set on it or zero.
func (s *Volumes) Quotas() map[string]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.quotas)
}

func (s *Volumes) set(id string, quotaMiB int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.quotas == nil {
		s.quotas = map[string]int64{}
	}
	s.quotas[id] = quotaMiB
}

// Create implements [control.Volumes].
func (s *Volumes) Create(_ context.Context, id string) (string, error) {
	s.set(id, 0)
	return "node", nil
}

// CreateFrom implements [control.Volumes].
func (s *Volumes) CreateFrom(ctx context.Context, id string, _ sandbox.VolumeSnapshot) (string, error) {
	return s.Create(ctx, id)
}

// SnapshotBytes is the size of each snapshot that [Volumes.Snapshot] takes.
const SnapshotBytes = 3 << 20

// Snapshot implements [control.Volumes].
func (s *Volumes) Snapshot(ctx context.Context, v sandbox.Volume) (sandbox.VolumeSnapshot, error) {
	snap := sandbox.VolumeSnapshot{
		ID: sandbox.NewID("vs"), Team: v.Team, VolumeID: v.ID, Kind: sandbox.SnapshotCheckpoint, UsedBytes: SnapshotBytes, CreatedAt: time.Now(),
	}
	return snap, s.catalog.InsertVolumeSnapshot(ctx, v, snap)
}

// Open implements [control.Volumes].
func (*Volumes) Open(_ context.Context, v sandbox.Volume) (volume.Files, error) {
	return Files{VolumeID: v.ID}, nil
}

// Usage implements [control.Volumes].
func (s *Volumes) Usage(_ context.Context, v sandbox.Volume) (int64, error) {
	if _, ok := s.Quotas()[v.ID]; !ok {
		return 0, sandbox.VolumeNotFound(v.ID)
	}
	return 0, nil
}

// SetQuota implements [control.Volumes].
func (s *Volumes) SetQuota(_ context.Context, v sandbox.Volume) error {
	s.set(v.ID, v.QuotaMiB)
	return nil
}

// Remove implements [control.Volumes].
func (s *Volumes) Remove(_ context.Context, v sandbox.Volume) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.quotas, v.ID)
	return nil
}
