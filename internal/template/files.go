package template

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/template/erofs"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// unscanned is what the agent leaves out of a scan, besides mounts.
var unscanned = []string{"/etc/hostname", "/etc/hosts", "/etc/machine-id"}

// Files opens what an untouched sandbox of an image has. The caller closes it.
func (s *Store) Files(ctx context.Context, imageDigest string) (*layer.Template, error) {
	root, err := s.Root(ctx, imageDigest)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(root.Path)
	if err != nil {
		return nil, err
	}
	files, err := erofs.NewReader(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &layer.Template{Files: files, Closer: f, Hidden: slices.Concat(rootfs.MountPoints, unscanned)}, nil
}
