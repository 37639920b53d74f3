package local

import (
	"context"
	"errors"
	"io"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// Volumes is the [control.Volumes] of a single host.
type Volumes struct {
	Node    string
	Store   *volume.Store
	Catalog *catalog.Catalog
}

// Create makes an empty volume.
func (s Volumes) Create(_ context.Context, id string) (string, error) {
	if err := s.Store.Create(id); err != nil {
		return "", errors.Join(err, s.Store.Remove(id))
	}
	return s.Node, nil
}

// Open returns a volume's files.
func (s Volumes) Open(_ context.Context, v sandbox.Volume) (volume.Files, error) {
	return s.Store.Open(v)
}

// Usage returns what counts against a volume's quota.
func (s Volumes) Usage(_ context.Context, v sandbox.Volume) (int64, error) {
	files, err := s.Store.Open(v)
	if err != nil {
		return 0, err
	}
	used, _ := files.Usage()
	return used, nil
}

// SetQuota puts the record's quota in force.
func (s Volumes) SetQuota(_ context.Context, v sandbox.Volume) error {
	files, err := s.Store.Open(v)
	if err != nil {
		return err
	}
	files.SetQuota(v.QuotaMiB)
	return nil
}

// Remove deletes a volume's files.
func (s Volumes) Remove(_ context.Context, v sandbox.Volume) error { return s.Store.Remove(v.ID) }

// Server is a [volume.Attacher].
func (s Volumes) Server(ctx context.Context, id string) (volume.Server, error) {
	record, err := s.Catalog.VolumeByID(ctx, id)
	if err != nil {
		return nil, err
	}
	files, err := s.Store.Open(record)
	return func(_ context.Context, conn io.ReadWriteCloser, readOnly bool) error {
		return files.Serve(conn, readOnly)
	}, err
}
