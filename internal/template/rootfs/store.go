// Package rootfs derives the root file systems that sandboxes boot, and caches them.
package rootfs

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"sync"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/template/erofs"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// formatVersion is part of every root's digest. Snapshots depend on a root's
// exact bytes, so raise it with any change to the bytes that the same inputs give.
const formatVersion = 2

// Gateway is what every root knows of the network that its sandbox is born into.
type Gateway struct {
	// CA is the PEM certificate that the root trusts. It may be empty.
	CA []byte
	// DNS is the name server.
	DNS netip.Addr
}

// Store is a directory of roots. A file in it never changes. It is safe for concurrent use.
type Store struct {
	*layerstore.Dir
	layers  *layerstore.Store
	gateway Gateway

	mu       sync.Mutex
	deriving map[string]chan struct{} // guarded by mu; closed when the attempt ends
}

// Open returns the store in dir, which it makes if needed.
func Open(dir string, layers *layerstore.Store, gateway Gateway) (*Store, error) {
	files, err := layerstore.OpenDir(dir, ".erofs", 0o755)
	return &Store{Dir: files, layers: layers, gateway: gateway, deriving: map[string]chan struct{}{}}, err
}

// Digest returns the digest of the root that layers give. A root is a pure
// function of its inputs, so their hash identifies its bytes.
func (s *Store) Digest(layers []sandbox.Layer) string {
	inputs, _ := json.Marshal([]any{formatVersion, append([]sandbox.Layer{}, layers...), string(s.gateway.CA), s.gateway.DNS})
	return layerstore.Digest(inputs)
}

// Find returns the root with the digest, if it is stored.
func (s *Store) Find(digest string) (sandbox.Root, bool) {
	if !layerstore.IsDigest(digest) {
		return sandbox.Root{}, false
	}
	root := sandbox.Root{Digest: digest, Path: s.Use(digest)}
	_, err := os.Stat(root.Path)
	return root, err == nil
}

// Fetch gets a root that another node has shared, unless it is here. It fails with [fs.ErrNotExist] if none has.
func (s *Store) Fetch(ctx context.Context, digest string) error {
	return s.layers.Shared.Fetch(ctx, filestore.Root, digest, s.Use(digest), 0o444)
}

// Share lets other nodes fetch a root.
func (s *Store) Share(ctx context.Context, digest string) error {
	return s.layers.Shared.Share(ctx, filestore.Root, digest, s.Use(digest))
}

// Derive returns the root of layers, which it fetches or writes on first use.
func (s *Store) Derive(ctx context.Context, layers []sandbox.Layer) (sandbox.Root, error) {
	digest := s.Digest(layers)
	for {
		s.mu.Lock()
		root, found := s.Find(digest)
		done, busy := s.deriving[digest]
		if !found && !busy {
			done = make(chan struct{})
			s.deriving[digest] = done
		}
		s.mu.Unlock()
		if found {
			return root, nil
		}
		if !busy {
			err := s.Fetch(ctx, digest)
			if errors.Is(err, fs.ErrNotExist) {
				err = s.write(ctx, root.Path, layers)
			}
			s.mu.Lock()
			delete(s.deriving, digest)
			s.mu.Unlock()
			close(done)
			return root, err
		}
		select {
		case <-done:
		case <-ctx.Done():
			return sandbox.Root{}, context.Cause(ctx)
		}
	}
}

// Mount returns the tree that the root of layers holds. The caller closes it.
func (s *Store) Mount(ctx context.Context, layers []sandbox.Layer) (*layerstore.Stack, error) {
	stack, err := s.layers.Mount(ctx, layers...)
	if err != nil {
		return nil, err
	}
	if err := addTopLayer(stack.Tree, s.gateway); err != nil {
		stack.Close()
		return nil, err
	}
	return stack, nil
}

func (s *Store) write(ctx context.Context, path string, layers []sandbox.Layer) error {
	stack, err := s.Mount(ctx, layers)
	if err != nil {
		return err
	}
	defer stack.Close()
	// Runtimes open the file as unprivileged users.
	return durable.Create(path, 0o444, func(f *os.File) error {
		return budget.FillFile(budget.WithUse(ctx, budget.Work), f, func(w io.Writer) error { return erofs.Write(ctx, w, stack.Root) })
	})
}
