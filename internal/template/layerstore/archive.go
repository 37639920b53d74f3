package layerstore

import (
	"archive/tar"
	"bufio"
	"context"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// MountIfArchive returns the tree in a file that is a tar, compressed or not,
// and nil for any other file. The caller closes it.
func (s *Store) MountIfArchive(ctx context.Context, file *fstree.Node) (*Stack, error) {
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	if !mayBeTar(bufio.NewReader(content)) {
		return nil, nil
	}
	if content, err = file.Open(); err != nil {
		return nil, err
	}
	layer, err := s.Import(ctx, content)
	if err != nil {
		return nil, err
	}
	return s.Mount(ctx, layer)
}

func mayBeTar(r *bufio.Reader) bool {
	plain, err := decompress(r)
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}
