package rootfs

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/lib/sparse"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/erofs"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// minSharedBytes is the least content that a layer must have for roots to share it.
const minSharedBytes = 256 << 10

// blocks is the contents of a layer's files, in the layer's order, each padded as in a
// root. Roots are cloned from it, so each costs only its metadata and holds no byte of another's.
type blocks struct {
	*os.File
	// offsets has where each content begins, and then the file's size.
	offsets []int64
}

// clone is a run of files that lie one after another both in a root and in a layer's blocks.
type clone struct {
	from   *blocks
	source reflink.Range
	offset int64
}

func (s *Store) write(ctx context.Context, path string, r recipe, stack *layerstore.Stack) (err error) {
	ctx = budget.WithUse(ctx, budget.Work)
	if stack == nil {
		if stack, err = s.config.Layers.Mount(ctx, r.layers...); err != nil {
			return err
		}
		defer stack.Close()
	}
	if err := addTopLayer(stack.Tree, r.version, Gateway{CA: []byte(r.ca), DNS: r.dns}); err != nil {
		return err
	}
	shared := make([]*blocks, len(r.layers))
	for i, layer := range r.layers {
		if shared[i], err = s.openBlocks(ctx, layer, stack.Contents[i]); err != nil {
			return err
		} else if shared[i] != nil {
			defer shared[i].Close()
			defer s.config.Cache.Pin(shared[i].Name())()
		}
	}
	// Runtimes open the file as unprivileged users.
	return durable.Create(path, 0o444, func(f *os.File) error { return writeRoot(ctx, f, stack.Root, shared) })
}

func writeRoot(ctx context.Context, f *os.File, root *fstree.Node, shared []*blocks) error {
	claim := budget.OpenClaim(ctx)
	defer claim.Close()
	out := &sparse.Writer{File: f, Charge: claim.Charge}
	var clones []clone
	err := erofs.WriteExcept(ctx, out, root, func(file *fstree.Node) bool {
		if file.Content == nil || shared[file.Content.Layer] == nil {
			return false
		}
		from, index := shared[file.Content.Layer], file.Content.Index
		next := clone{from, reflink.Range{Start: from.offsets[index], End: from.offsets[index+1]}, out.Skip(erofs.Padded(file.Size))}
		if len(clones) == 0 || !clones[len(clones)-1].extend(next) {
			clones = append(clones, next)
		}
		return true
	})
	if err := errors.Join(err, out.Finish()); err != nil {
		return err
	}
	for _, c := range clones {
		if err := errors.Join(context.Cause(ctx), reflink.CloneRange(f, c.offset, c.from.File, c.source)); err != nil {
			return err
		}
	}
	return nil
}

// extend adds next to c if it follows c in both files, and reports whether it did.
func (c *clone) extend(next clone) bool {
	if next.from != c.from || next.source.Start != c.source.End || next.offset-c.offset != next.source.Start-c.source.Start {
		return false
	}
	c.source.End = next.source.End
	return true
}

// openBlocks returns a layer's blocks, which it writes on first use, or nil if roots get copies of its files.
func (s *Store) openBlocks(ctx context.Context, layer sandbox.Layer, contents []*fstree.Content) (b *blocks, err error) {
	offsets := make([]int64, len(contents)+1)
	for i, content := range contents {
		offsets[i+1] = offsets[i] + erofs.Padded(content.Size)
	}
	if s.blocks == nil || offsets[len(contents)] < minSharedBytes {
		return nil, nil
	}
	path := s.blocks.Use(layer.Digest)
	err = s.publish(ctx, path, func() error {
		return durable.Create(path, 0o400, func(f *os.File) error {
			return budget.FillFile(ctx, f, func(w io.Writer) error { return writeContents(ctx, w, contents) })
		})
	})
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	return &blocks{f, offsets}, err
}

func writeContents(ctx context.Context, w io.Writer, contents []*fstree.Content) error {
	zeros := make([]byte, erofs.Padded(1))
	for _, content := range contents {
		data, err := content.Open()
		if err == nil {
			_, err = io.CopyN(w, data, content.Size)
		}
		if err == nil {
			_, err = w.Write(zeros[:erofs.Padded(content.Size)-content.Size])
		}
		if err := errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}
