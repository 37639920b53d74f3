package build

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// mount is files that a command sees at a path. They are sent to its machine, which no later step uses.
type mount struct {
	Target      string
	Fingerprint string
	entries     []entry
	// secret makes the one entry a secret's file.
	secret bool
	// cache is the id under which the team keeps what is at Target, if it does.
	cache    string
	readOnly bool
}

func newMount(target string, entries []entry) (mount, error) {
	fingerprint, err := fstree.Fingerprint(func(w *fstree.Writer) error { return writeEntries(w, entries) })
	return mount{Target: target, Fingerprint: fingerprint, entries: entries}, err
}

// place puts a mount's files into the machine, in place of those that the image has there.
func (s *stage) place(ctx context.Context, m mount) error {
	guest := s.machine.Agent()
	if m.secret {
		return placeSecret(ctx, guest, m.Target, m.entries[0].node)
	}
	if m.cache != "" && !s.noCache {
		kept, err := s.openCache(ctx, m.cache)
		if err != nil {
			return err
		}
		defer kept.Close()
		if len(kept.Layers) > 0 {
			m.entries = m.entries[:1:1]
		}
		for name, node := range kept.Root.Walk() {
			m.entries = append(m.entries, entry{path.Join(m.Target, name), node})
		}
	}
	// Layers do not reach what the sandbox itself has mounted.
	mounted := slices.ContainsFunc(rootfs.MountPoints, func(dir string) bool { return wire.Within(m.Target, dir) })
	below := s.files.Lookup(m.Target)
	hide := !mounted && below != nil && below.Kind == fstree.Directory

	layer, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.CloseWithError(writeMount(w, m, hide))
	}()
	defer func() {
		layer.Close()
		<-written
	}()
	if mounted {
		return guest.Files("root").WriteTar(ctx, "/", layer)
	}
	return guest.ApplyLayer(ctx, layer)
}

func writeMount(w io.Writer, m mount, hide bool) error {
	if hide {
		if err := tar.NewWriter(w).WriteHeader(&tar.Header{Name: path.Join(m.Target, fstree.OpaqueMarker)[1:]}); err != nil {
			return err
		}
	}
	files := fstree.NewWriter(w)
	if err := writeEntries(files, m.entries); err != nil {
		return err
	}
	return files.Close()
}

func placeSecret(ctx context.Context, guest *agent.Client, target string, file *fstree.Node) error {
	if _, err := guest.Files("root").Mkdir(ctx, path.Dir(target)); err != nil && sandbox.CodeOf(err) != sandbox.CodeAlreadyExists {
		return err
	}
	content, err := file.Open()
	if err != nil {
		return err
	}
	_, err = guest.Files(fmt.Sprintf("%d:%d", file.UID, file.GID)).Write(ctx, target, content, agent.WriteOptions{Mode: fs.FileMode(file.Perm).Perm()})
	return err
}

func cacheSource(id string) string { return "mount:" + layerstore.Digest([]byte(id)) }

// maxCacheBytes leaves half of the build's disk to the step.
func (s *stage) maxCacheBytes() int64 { return int64(s.resources.DiskMiB) << 20 / 2 }

// openCache returns what the team keeps under an id, which may be nothing.
func (s *stage) openCache(ctx context.Context, id string) (*layerstore.Stack, error) {
	layers, found, err := s.store.Cached(ctx, s.team, cacheSource(id))
	if err != nil {
		return nil, err
	}
	if !found || layers[0].Size > s.maxCacheBytes() {
		layers = nil
	}
	return s.store.Layers().Mount(ctx, layers...)
}

// keepCaches stores what the machine has in its cache mounts. A build does not fail for a cache.
func (s *stage) keepCaches(ctx context.Context, mounts []mount) {
	// The innermost go first, and are removed, so that no cache holds another mount.
	for i, m := range slices.Backward(mounts) {
		if m.cache != "" && !m.readOnly {
			if err := s.keepCache(ctx, m); err != nil {
				s.log.printf(sandbox.LogWarn, "The cache at %s was not kept: %v", m.Target, userMessage(err))
			}
		}
		if !slices.ContainsFunc(mounts[:i], func(outer mount) bool { return outer.cache != "" && wire.Within(m.Target, outer.Target) }) {
			continue
		}
		if err := s.machine.Agent().Files("root").Remove(ctx, m.Target); err != nil && sandbox.CodeOf(err) != sandbox.CodeFileNotFound {
			return
		}
	}
}

func (s *stage) keepCache(ctx context.Context, m mount) error {
	archive, err := s.machine.Agent().Files("root").ReadTar(ctx, m.Target)
	if err != nil {
		return err
	}
	defer archive.Close()
	stored, err := s.store.Layers().Write(ctx, func(w io.Writer) error {
		size, err := io.Copy(w, io.LimitReader(archive, s.maxCacheBytes()+1))
		if size > s.maxCacheBytes() {
			return sandbox.Errorf(sandbox.CodeTooLarge, "it is larger than %s, half of the build's disk", humanize.IBytes(uint64(s.maxCacheBytes())))
		}
		return err
	})
	if err != nil {
		return err
	}
	// One that can't be read would fail every later build.
	files, err := s.store.Layers().Mount(ctx, stored)
	if err != nil {
		return err
	}
	files.Close()
	return s.store.Cache(ctx, s.team, cacheSource(m.cache), stored)
}

// userMessage returns what a user may see of err.
func userMessage(err error) string {
	if err = diskFull(err); sandbox.CodeOf(err) == sandbox.CodeInternal {
		return "the server failed"
	}
	return strings.TrimSpace(err.Error())
}
