package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Contents reads regular files of at most [MaxPatchedBytes] from one state of a sandbox.
type Contents interface {
	// ReadFiles returns a function that is called for each of paths, in their order. The caller calls done.
	ReadFiles(ctx context.Context, paths []string) (read func(path string) ([]byte, error), done func(), err error)
}

// ReadFiles implements [Contents].
func (t *Template) ReadFiles(context.Context, []string) (func(string) ([]byte, error), func(), error) {
	return func(name string) ([]byte, error) {
		node, err := t.Lookup(name)
		if node == nil || err != nil {
			return nil, errors.Join(fmt.Errorf("read the template's %.200q", name), err)
		}
		return node.ReadAll(MaxPatchedBytes)
	}, func() {}, nil
}

// Guest is the [Contents] of a running sandbox.
type Guest struct{ *agent.Client }

// ReadFiles implements [Contents].
func (g Guest) ReadFiles(ctx context.Context, paths []string) (func(string) ([]byte, error), func(), error) {
	packed, err := g.Pack(ctx, paths)
	if err != nil {
		return nil, nil, err
	}
	files := tar.NewReader(packed)
	return func(name string) ([]byte, error) {
		header, err := files.Next()
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case err != nil || "/"+header.Name != name:
		case header.Typeflag == tar.TypeLink && len(paths) > 1:
			return g.readAlone(ctx, name)
		case header.Typeflag == tar.TypeReg && header.Size <= MaxPatchedBytes:
			return io.ReadAll(files)
		}
		return nil, sandbox.Errorf(sandbox.CodeConflict, "%.200q changed while the patch was made", name).
			WithHint("Try again, or take a checkpoint and compare that.")
	}, func() { _ = packed.Close() }, nil
}

// readAlone reads a file that came as a hard link to an earlier one.
func (g Guest) readAlone(ctx context.Context, name string) ([]byte, error) {
	read, done, err := g.ReadFiles(ctx, []string{name})
	if err != nil {
		return nil, err
	}
	defer done()
	return read(name)
}
