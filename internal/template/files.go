package template

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/erofs"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// unscanned is what the agent leaves out of a scan, besides mounts.
var unscanned = []string{"/etc/hostname", "/etc/hosts", "/etc/machine-id"}

// Files opens what an untouched sandbox of an image has, on the root that it booted with or, if rootDigest
// is empty, on a new one. The caller closes it.
func (s *Store) Files(ctx context.Context, imageDigest, rootDigest string) (_ *layer.Template, err error) {
	var root sandbox.Root
	if rootDigest == "" {
		root, err = s.Root(ctx, imageDigest)
	} else {
		root, err = s.FindRoot(ctx, rootDigest)
	}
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
