package layerstore

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

var xzMagic = []byte("\xfd7zXZ\x00")

// MountIfArchive returns the tree in a file that is a tar, compressed or not,
// and nil for any other file. The caller closes it.
func (s *Store) MountIfArchive(ctx context.Context, file *fstree.Node) (*Stack, error) {
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	sniffed := bufio.NewReader(content)
	if start, _ := sniffed.Peek(len(xzMagic)); bytes.Equal(start, xzMagic) {
		return nil, sandbox.Errorf(sandbox.CodeUnsupported, "xz compression is not supported").WithHint("COPY the file, and unpack it with RUN.")
	}
	if !startsAsTar(sniffed) {
		return nil, nil
	}
	if content, err = file.Open(); err != nil {
		return nil, err
	}
	layer, err := s.Import(content)
	if err != nil {
		return nil, err
	}
	return s.Mount(ctx, layer)
}

func startsAsTar(r *bufio.Reader) bool {
	plain, err := decompress(r)
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}
