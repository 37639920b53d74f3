package template

import (
	"context"

	"github.com/brig-sandbox/brig/internal/layer"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// unscanned is what the agent leaves out of a scan, besides mounts.
var unscanned = []string{"/etc/hostname", "/etc/hosts", "/etc/machine-id"}

// Listing returns what [layer.Scan] finds in an untouched sandbox of an image,
// so that a diff against it gives all that a sandbox has changed.
func (s *Store) Listing(ctx context.Context, imageDigest string) (layer.Listing, error) {
	image, err := s.Image(ctx, imageDigest)
	if err != nil {
		return nil, err
	}
	stack, err := s.roots.Mount(ctx, image.Layers)
	if err != nil {
		return nil, err
	}
	defer stack.Close()
	return layer.FromTree(stack.Tree).Without(rootfs.MountPoints...).Without(unscanned...), nil
}
