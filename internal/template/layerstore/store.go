// Package layerstore keeps layers as uncompressed tar files named by their
// hash. A file in the store never changes.
package layerstore

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/sparse"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// MaxLayerBytes bounds one layer, uncompressed.
const MaxLayerBytes = 64 << 30

const digestPrefix = "sha256:"

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// IsDigest reports whether s has the form of a digest.
func IsDigest(s string) bool { return digestPattern.MatchString(s) }

// Digest returns the digest of data.
func Digest(data []byte) string { return fmt.Sprintf("%s%x", digestPrefix, sha256.Sum256(data)) }

// Hex returns a digest without the name of its algorithm.
func Hex(digest string) string { return strings.TrimPrefix(digest, digestPrefix) }

// Store is a directory of layers. It is safe for concurrent use.
type Store struct {
	*Dir
	// Shared has the layers of other nodes. It is set before any use, or not at all.
	Shared *filestore.Store
}

// Open returns the store in dir, which it makes if needed.
func Open(dir string) (*Store, error) {
	files, err := OpenDir(dir, ".tar", 0o700)
	return &Store{Dir: files}, err
}

// Has reports whether every one of the layers is stored.
func (s *Store) Has(layers ...sandbox.Layer) bool {
	for _, layer := range layers {
		if info, err := os.Stat(s.Use(layer.Digest)); err != nil || info.Size() != layer.Size {
			return false
		}
	}
	return true
}

// Available is Has for layers that may have to be fetched.
func (s *Store) Available(ctx context.Context, layers ...sandbox.Layer) (bool, error) {
	for _, layer := range layers {
		if s.Has(layer) {
			continue
		}
		if has, err := s.Shared.Has(ctx, filestore.Layer, layer.Digest); !has {
			return false, err
		}
	}
	return true, nil
}

// Share lets other nodes fetch layers.
func (s *Store) Share(ctx context.Context, layers ...sandbox.Layer) error {
	for _, layer := range layers {
		if err := s.Shared.Share(ctx, filestore.Layer, layer.Digest, s.Use(layer.Digest)); err != nil {
			return err
		}
	}
	return nil
}

// Fetch returns the path of a layer's tar file, which is then on this host.
func (s *Store) Fetch(ctx context.Context, layer sandbox.Layer) (string, error) {
	path := s.Use(layer.Digest)
	return path, s.Shared.Fetch(ctx, filestore.Layer, layer.Digest, path, 0o400)
}

// Read opens a layer's tar file.
func (s *Store) Read(ctx context.Context, layer sandbox.Layer) (*os.File, error) {
	path, err := s.Fetch(ctx, layer)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// Write stores the tar that fill writes, durably. It does not look inside:
// [Store.Mount] is what refuses a hostile layer.
func (s *Store) Write(ctx context.Context, fill func(io.Writer) error) (sandbox.Layer, error) {
	file, err := os.CreateTemp(s.Path(), durable.TempPrefix)
	if err != nil {
		return sandbox.Layer{}, err
	}
	defer os.Remove(file.Name())
	defer file.Close()

	hash := sha256.New()
	claim := budget.OpenClaim(ctx)
	defer claim.Close()
	// A layer counts against a quota at its whole size, holes and all.
	out := &sparse.Writer{File: file}
	counter := &boundedWriter{w: io.MultiWriter(out, hash), claim: claim}
	buffered := bufio.NewWriterSize(counter, 256<<10)
	if err := fill(buffered); err != nil {
		return sandbox.Layer{}, err
	}
	if err := errors.Join(buffered.Flush(), out.Finish()); err != nil {
		return sandbox.Layer{}, err
	}
	layer := sandbox.Layer{Digest: digestPrefix + hex.EncodeToString(hash.Sum(nil)), Size: counter.written}
	if s.Has(layer) {
		return layer, nil
	}
	if err := file.Chmod(0o400); err != nil {
		return sandbox.Layer{}, err
	}
	if err := file.Sync(); err != nil {
		return sandbox.Layer{}, err
	}
	return layer, durable.Rename(file.Name(), s.Use(layer.Digest))
}

// WriteKnown is [Store.Write] for content that is expected to be want. If the store has that, the content is only hashed.
func (s *Store) WriteKnown(ctx context.Context, want sandbox.Layer, content io.Reader) (got sandbox.Layer, stored bool, err error) {
	if s.Has(want) {
		hash := sha256.New()
		got.Size, err = io.Copy(hash, content)
		got.Digest = digestPrefix + hex.EncodeToString(hash.Sum(nil))
		return got, false, err
	}
	got, err = s.Write(ctx, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	return got, true, err
}

// WriteNodes stores the layer that add describes.
func (s *Store) WriteNodes(ctx context.Context, add func(*fstree.Writer) error) (sandbox.Layer, error) {
	return s.Write(ctx, func(w io.Writer) error {
		nodes := fstree.NewWriter(w)
		if err := add(nodes); err != nil {
			return err
		}
		return nodes.Close()
	})
}

// Stack is the tree that some layers make. It holds their files open.
type Stack struct {
	*fstree.Tree
	// Layers are those that have been applied.
	Layers []sandbox.Layer
	store  *Store
	files  []*os.File
}

// Mount reads the metadata of layers, the lowest first. The caller closes the stack.
func (s *Store) Mount(ctx context.Context, layers ...sandbox.Layer) (*Stack, error) {
	stack := &Stack{Tree: fstree.New(), store: s}
	for _, layer := range layers {
		if err := stack.Push(ctx, layer); err != nil {
			stack.Close()
			return nil, err
		}
	}
	return stack, nil
}

// Push applies one more layer.
func (s *Stack) Push(ctx context.Context, layer sandbox.Layer) error {
	file, err := s.store.Read(ctx, layer)
	if err != nil {
		return err
	}
	s.files, s.Layers = append(s.files, file), append(s.Layers, layer)
	return s.Apply(ctx, file, layer.Size)
}

// Close releases the layers' files.
func (s *Stack) Close() {
	for _, file := range s.files {
		_ = file.Close()
	}
}

type boundedWriter struct {
	w       io.Writer
	claim   *budget.Claim
	written int64
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.written+int64(len(p)) > MaxLayerBytes {
		return 0, sandbox.Errorf(sandbox.CodeTooLarge, "the archive is larger than %d GiB", MaxLayerBytes>>30)
	}
	if err := b.claim.Charge(int64(len(p))); err != nil {
		return 0, err
	}
	n, err := b.w.Write(p)
	b.written += int64(n)
	return n, err
}
