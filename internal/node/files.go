package node

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// WorkDir makes an empty directory, which remove or the next start removes.
func (n *Node) WorkDir() (dir string, remove func(), err error) {
	dir, err = n.primary.newWorkDir()
	return dir, func() { _ = os.RemoveAll(dir) }, err
}

// Inspect calls look with a throwaway machine that has a snapshot's files. It
// runs none of the sandbox's processes, and has no network and no volumes.
func (n *Node) Inspect(ctx context.Context, snap sandbox.Snapshot, look func(*agent.Client) error) error {
	from, err := n.unpack(ctx, snap)
	if err != nil {
		return err
	}
	defer from.release()
	return n.inspect(ctx, from, look)
}

func (n *Node) inspect(ctx context.Context, from *unpacked, look func(*agent.Client) error) (err error) {
	d, spec := n.primary, driver.Spec{Resources: from.Resources}
	if from.HasLayer() {
		spec.Root, err = n.config.Images.Root(ctx, from.Image)
	} else {
		d, spec.From, spec.Cold = from.runtime, from.dir, true
		spec.Root, err = n.config.Images.FindRoot(ctx, from.Root)
	}
	if err != nil {
		return err
	}
	spec.Resources.MemoryMiB = min(spec.Resources.MemoryMiB, n.config.DefaultResources.MemoryMiB)
	m, err := n.startMachine(ctx, d, spec)
	if err != nil {
		return err
	}
	defer n.destroy(m)
	if from.HasLayer() {
		if err := applyLayer(ctx, m, from.layerPath()); err != nil {
			return err
		}
	}
	return look(m.agent)
}

// WriteChanges writes what a snapshot's files differ in from its image to a new file, as a layer.
func (n *Node) WriteChanges(ctx context.Context, snap sandbox.Snapshot, path string) error {
	from, err := n.unpack(ctx, snap)
	if err != nil {
		return err
	}
	defer from.release()
	return n.extractLayer(ctx, from, path)
}

func (n *Node) extractLayer(ctx context.Context, from *unpacked, path string) error {
	if from.HasLayer() {
		return os.Link(from.layerPath(), path)
	}
	return n.inspect(ctx, from, func(guest *agent.Client) error {
		return n.writeLayer(ctx, guest, sandbox.Sandbox{Image: from.Image}, path)
	})
}

// writeLayer writes what differs between guest's files and sb's image to a new file.
func (n *Node) writeLayer(ctx context.Context, guest *agent.Client, sb sandbox.Sandbox, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	return errors.Join(n.exportChanges(ctx, guest, sb, w), w.Flush(), f.Close())
}

func (n *Node) exportChanges(ctx context.Context, guest *agent.Client, sb sandbox.Sandbox, w io.Writer) error {
	before, err := n.config.Images.Listing(ctx, sb.Image)
	if err != nil {
		return err
	}
	after, err := layer.Scan(ctx, guest)
	if err != nil {
		return err
	}
	// What a volume hides is not deleted.
	return layer.Export(ctx, guest, layer.Diff(before.Without(sb.VolumePaths()...), after), w)
}

// bootFiles starts sb on this node's own runtime, at any size, with a snapshot's files.
func (n *Node) bootFiles(ctx context.Context, sb sandbox.Sandbox, from *unpacked) (*machine, error) {
	dir, remove, err := n.WorkDir()
	if err != nil {
		return nil, err
	}
	defer remove()
	path := filepath.Join(dir, snapshot.LayerFile)
	if err := n.extractLayer(ctx, from, path); err != nil {
		return nil, err
	}
	root, err := n.config.Images.Root(ctx, sb.Image)
	if err != nil {
		return nil, err
	}
	m, err := n.startMachine(ctx, n.primary, driver.Spec{Root: root, Resources: sb.Resources})
	if err != nil {
		return nil, err
	}
	// The files come first: no volume is mounted under them, and the start command sees them.
	if err = applyLayer(ctx, m, path); err == nil {
		err = n.activateCold(ctx, m, sb)
	}
	if err != nil {
		n.destroy(m)
		return nil, err
	}
	return m, nil
}

func applyLayer(ctx context.Context, m *machine, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return m.agent.ApplyLayer(ctx, f)
}
