package oci

import (
	"context"
	"io"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

const maxBlobs = 20_000

// Blobs remembers the layer that each registry's blobs gave, so that builds of any team download one once. A team
// gets such a layer only if that same registry offers it the blob. It is safe for concurrent use.
type Blobs struct {
	layers      *lru.Cache[string, sandbox.Layer]
	downloading keyed.Mutex
}

// NewBlobs returns an empty cache.
func NewBlobs() *Blobs {
	layers, _ := lru.New[string, sandbox.Layer](maxBlobs) // It fails only for a size of 0.
	return &Blobs{layers: layers}
}

// fetch puts a blob of image in store, as a layer.
func (p Puller) fetch(ctx context.Context, image name.Reference, digest string, store *layerstore.Store) (sandbox.Layer, error) {
	blob := image.Context().Digest(digest)
	key := blob.RegistryStr() + "@" + digest
	unlock, err := p.Blobs.downloading.Lock(ctx, key)
	if err != nil {
		return sandbox.Layer{}, err
	}
	defer unlock()
	if known, ok := p.Blobs.layers.Get(key); ok && store.Has(known) && p.offers(ctx, image, blob) {
		return known, nil
	}
	var layer sandbox.Layer
	err = p.download(ctx, image, blob, func(content io.Reader) (err error) {
		layer, err = store.Import(ctx, content)
		return err
	})
	if err == nil {
		p.Blobs.layers.Add(key, layer)
	}
	return layer, err
}

// offers reports whether the registry would send a blob to this puller.
func (p Puller) offers(ctx context.Context, image name.Reference, blob name.Digest) bool {
	err := p.retry(ctx, image, func(options []remote.Option, _ func()) error {
		layer, err := remote.Layer(blob, options...)
		if err == nil {
			_, err = layer.Size() // This is a HEAD.
		}
		return err
	})
	return err == nil
}
