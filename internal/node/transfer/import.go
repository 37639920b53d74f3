package transfer

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Import stores an archive as a team's snapshot, called name or else by its id.
// With memory, the snapshot keeps the layer of changed files beside the
// runtime's files, for a host that can't restore those.
func (s *Service) Import(ctx context.Context, in *archive.Reader, team, name string, memory bool) (sandbox.Snapshot, error) {
	snap, err := s.store(ctx, in, team, name, memory)
	return snap, snapshot.Explain(err)
}

func (s *Service) store(ctx context.Context, in *archive.Reader, team, name string, memory bool) (sandbox.Snapshot, error) {
	header, id := in.Header, sandbox.NewID("s")
	snap := sandbox.Snapshot{
		ID: id, Team: team, Kind: sandbox.SnapshotCheckpoint, Name: cmp.Or(name, id), CreatedAt: time.Now(),
		Object: id, FilesOnly: !memory, Imported: true, TemplateName: header.Template, Resources: header.Resources, Env: header.Env,
		OffHost: s.Store.OffHost(),
	}
	defer s.Store.Hold(snap.Object)()
	defer s.Templates.Hold()()
	dir, remove, err := s.Host.WorkDir()
	if err != nil {
		return snap, err
	}
	defer remove()

	// All of it counts against the team's quota, until the catalog has the snapshot.
	storing := s.Disk.For(ctx, team, budget.Store)
	claim := budget.OpenClaim(storing)
	defer claim.Close()
	sink := archive.Sink{
		Layer: func(want sandbox.Layer, content io.Reader) (sandbox.Layer, error) {
			got, stored, err := s.Templates.Layers().WriteKnown(storing, want, content)
			if stored {
				claim.Keep(got.Size)
			}
			return got, err
		},
		Changes: func(content io.Reader) error {
			return saveChanges(claim, content, filepath.Join(dir, snapshot.LayerFile))
		},
	}
	if memory {
		if err := s.unpackWithMemory(ctx, in, sink, dir); err != nil {
			return snap, err
		}
		snap.Stamp, snap.Root = header.Memory.Stamp, header.Memory.Root
	} else if err := in.Unpack(sink); err != nil {
		return snap, err
	}
	// Reading the layers is what refuses a hostile one.
	stack, err := s.Templates.Layers().Mount(ctx, header.Layers...)
	if err != nil {
		return snap, err
	}
	stack.Close()
	image, err := s.Templates.PutImage(ctx, header.Layers, header.Config)
	if err != nil {
		return snap, err
	}
	stats, err := s.Store.Put(budget.WithUse(storing, budget.Work), snap.Object, dir)
	if err != nil {
		return snap, err
	}
	snap.Image, snap.SizeBytes, snap.AddedBytes = image.Digest, stats.Size, stats.Added
	return snap, s.Catalog.InsertSnapshot(ctx, snap)
}

// unpackWithMemory also puts the runtime's files in dir. It publishes their
// root only once the whole archive has passed its checksum.
func (s *Service) unpackWithMemory(ctx context.Context, in *archive.Reader, sink archive.Sink, dir string) error {
	memory := in.Header.Memory
	if memory == nil {
		return sandbox.Errorf(sandbox.CodeInvalid, "the archive has files alone").WithHint("Import it without memory, or export it with.")
	}
	if slices.ContainsFunc(memory.Files, func(f archive.File) bool { return f.Name == snapshot.LayerFile }) {
		return sandbox.Errorf(sandbox.CodeInvalid, "the archive's memory has a file that no runtime writes")
	}
	root, err := os.CreateTemp(dir, ".root")
	if err != nil {
		return err
	}
	defer os.Remove(root.Name())
	defer root.Close()
	sink.MemoryDir, sink.Root = dir, func(content io.Reader) error {
		_, err := io.Copy(root, content)
		return err
	}
	if err := in.Unpack(sink); err != nil {
		return err
	}
	if _, err := root.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return s.Templates.ImportRoot(ctx, memory.Root, root)
}

// saveChanges writes a layer to path, and checks that it is a tar of paths
// inside a root. Only a sandbox ever unpacks it.
func saveChanges(claim *budget.Claim, content io.Reader, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	err = claim.Fill(f, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	if err != nil {
		return err
	}
	for entries := tar.NewReader(f); ; {
		switch entry, err := entries.Next(); {
		case errors.Is(err, io.EOF):
			return f.Close()
		case err != nil:
			return sandbox.Errorf(sandbox.CodeInvalid, "the archive's changed files are not a whole tar: %v", err)
		case !filepath.IsLocal(entry.Name), entry.Typeflag == tar.TypeLink && !filepath.IsLocal(entry.Linkname):
			return sandbox.Errorf(sandbox.CodeInvalid, "the archive's changed file %.200q leads outside the root", entry.Name)
		}
	}
}
