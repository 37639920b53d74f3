package transfer

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Export writes a snapshot as an archive. It calls begin once all is ready to be sent.
func (s *Service) Export(ctx context.Context, snap sandbox.Snapshot, memory bool, begin func() io.Writer) error {
	if memory && !snap.HasMemory() {
		return sandbox.Errorf(sandbox.CodeInvalid, "snapshot %s has files alone", snap.ID).WithHint("Export it without memory.")
	}
	ctx = s.Disk.For(ctx, snap.Team, budget.Work)
	defer s.Store.Hold(snap.Object)()
	defer s.Templates.Hold()()
	image, err := s.Templates.Image(ctx, snap.Image)
	if err != nil {
		return err
	}
	dir, remove, err := s.Host.WorkDir()
	if err != nil {
		return snapshot.Explain(err)
	}
	defer remove()

	header := archive.Header{
		TakenAt: snap.CreatedAt, Template: snap.TemplateName, Config: image.Config, Layers: image.Layers,
		Resources: snap.Resources, Env: snap.Env,
	}
	paths := archive.Paths{Changes: filepath.Join(dir, snapshot.LayerFile), MemoryDir: filepath.Join(dir, "memory")}
	for _, layer := range image.Layers {
		path, err := s.Templates.Layers().Fetch(ctx, layer)
		if err != nil {
			return snapshot.Explain(err)
		}
		paths.Layers = append(paths.Layers, path)
	}
	if err := s.Host.WriteChanges(ctx, snap, paths.Changes); err != nil {
		return snapshot.Explain(err)
	}
	if memory {
		header.Memory = &archive.Memory{Stamp: snap.Stamp, Root: snap.Root}
		if paths.Root, err = s.fetchMemory(ctx, snap, paths.MemoryDir); err != nil {
			return snapshot.Explain(err)
		}
	}
	return archive.Write(begin(), header, paths)
}

// fetchMemory makes dir, puts the runtime's files in it, and returns the path of their root.
func (s *Service) fetchMemory(ctx context.Context, snap sandbox.Snapshot, dir string) (string, error) {
	root, err := s.Templates.FindRoot(ctx, snap.Root)
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	claim := budget.OpenClaim(ctx)
	defer claim.Close()
	if err := claim.Expect(snap.SizeBytes); err != nil {
		return "", err
	}
	if err := s.Store.Get(ctx, snap.Object, dir); err != nil {
		return "", err
	}
	return root.Path, hostfs.RemoveAll(filepath.Join(dir, snapshot.LayerFile)) // An imported snapshot has one.
}
