package node

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// WorkDir makes an empty directory, which remove or the next start removes.
func (n *Node) WorkDir() (dir string, remove func(), err error) {
	dir, err = n.primary.newWorkDir()
	return dir, func() { _ = hostfs.RemoveAll(dir) }, err
}

// Inspect calls look with a throwaway machine that has a snapshot's files. It
// runs none of the sandbox's processes, and has no network and no volumes.
func (n *Node) Inspect(ctx context.Context, snap sandbox.Snapshot, look func(*agent.Client) error) error {
	ctx = n.disk.For(ctx, snap.Team, budget.Work)
	from, err := n.snapshots.unpack(ctx, snap)
	if err != nil {
		return err
	}
	defer from.release()
	return n.restorer.inspect(ctx, from, look)
}

func (r *restorer) inspect(ctx context.Context, from *unpacked, look func(*agent.Client) error) (err error) {
	d, spec := r.primary, driver.Spec{Resources: from.Resources}
	if from.HasLayer() {
		spec.Root, err = r.config.Images.Root(ctx, from.Image)
	} else {
		d, spec.From, spec.Cold = from.runtime, from.dir, true
		spec.Root, err = r.config.Images.FindRoot(ctx, from.Root)
	}
	if err != nil {
		return err
	}
	spec.Resources.MemoryMiB = min(spec.Resources.MemoryMiB, r.config.DefaultResources.MemoryMiB)
	m, err := r.machines.start(ctx, d, spec)
	if err != nil {
		return err
	}
	defer r.machines.destroy(m)
	if from.HasLayer() {
		if err := applyLayer(ctx, m, from.layerPath()); err != nil {
			return err
		}
	}
	return look(m.agent)
}

// WriteChanges writes what a snapshot's files differ in from its image to a new file, as a layer.
func (n *Node) WriteChanges(ctx context.Context, snap sandbox.Snapshot, path string) error {
	ctx = n.disk.For(ctx, snap.Team, budget.Work)
	from, err := n.snapshots.unpack(ctx, snap)
	if err != nil {
		return err
	}
	defer from.release()
	return n.restorer.extractLayer(ctx, from, path)
}

func (r *restorer) extractLayer(ctx context.Context, from *unpacked, path string) error {
	if from.HasLayer() {
		return os.Link(from.layerPath(), path)
	}
	return r.inspect(ctx, from, func(guest *agent.Client) error {
		return r.writeLayer(ctx, guest, sandbox.Sandbox{Image: from.Image, Resources: from.Resources, Placement: &sandbox.Placement{Root: from.Root}}, path)
	})
}

// writeLayer writes what differs between guest's files and sb's image to a new file.
func (r *restorer) writeLayer(ctx context.Context, guest *agent.Client, sb sandbox.Sandbox, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	err = budget.FillFile(ctx, f, func(w io.Writer) error { return r.exportChanges(ctx, guest, sb, w) })
	return errors.Join(err, f.Close())
}

func (r *restorer) exportChanges(ctx context.Context, guest *agent.Client, sb sandbox.Sandbox, w io.Writer) error {
	template, err := r.config.Images.Files(ctx, sb.Image, sb.Root())
	if err != nil {
		return err
	}
	defer template.Close()
	changes, err := template.Changes(ctx, guest, layer.Scope{})
	if err != nil {
		return err
	}
	// What a volume hides is not deleted.
	return layer.Export(ctx, guest, layer.Without(changes, sb.VolumePaths()...), sb.Resources.DiskMiB, w)
}

// bootFiles starts sb on this node's own runtime, at any size, with a snapshot's files.
func (r *restorer) bootFiles(ctx context.Context, sb sandbox.Sandbox, from *unpacked) (*machine, error) {
	if err := r.primary.checkIsolation(sb); err != nil {
		return nil, err
	}
	dir, err := r.primary.newWorkDir()
	if err != nil {
		return nil, err
	}
	defer hostfs.RemoveAll(dir)
	path := filepath.Join(dir, snapshot.LayerFile)
	if err := r.extractLayer(ctx, from, path); err != nil {
		return nil, err
	}
	root, err := r.config.Images.Root(ctx, sb.Image)
	if err != nil {
		return nil, err
	}
	m, err := r.machines.start(ctx, r.primary, driver.Spec{Root: root, Resources: sb.Resources})
	if err != nil {
		return nil, err
	}
	// The files come first: no volume is mounted under them, and the start command sees them.
	if err := applyLayer(ctx, m, path); err != nil {
		r.machines.destroy(m)
		return nil, err
	}
	if err := r.activateCold(ctx, m, sb); err != nil {
		r.machines.destroy(m)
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
	claim := budget.OpenClaim(ctx)
	defer claim.Close()
	if err := claim.Expect(treeBytes(ctx, path)); err != nil {
		return err
	}
	return m.agent.ApplyLayer(ctx, f)
}
