package oci

import (
	"errors"
	"net/http"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The bounds of [Manifests]. A larger image is read again each time.
const (
	maxManifests    = 1000
	maxCachedConfig = 64 << 10
	maxCachedLayers = 128
)

// manifest is all of an image but its layers' contents.
type manifest struct {
	config []byte
	layers []blob
}

type blob struct {
	digest string
	size   int64
}

// Manifests remembers the images that were pulled last: Docker Hub counts a manifest's GET against its rate
// limit, and not its HEAD. It is safe for concurrent use.
type Manifests struct {
	byDigest *lru.Cache[string, manifest]
}

// NewManifests returns an empty cache.
func NewManifests() *Manifests {
	cache, _ := lru.New[string, manifest](maxManifests) // It fails only for a size of 0.
	return &Manifests{cache}
}

// get always asks the registry, so a tag is never stale and the caller's access is checked.
func (m *Manifests) get(ref name.Reference, options []remote.Option) (manifest, error) {
	// A HEAD's failure has no body to explain it, so it is left to the GET, unless the registry asks for a pause.
	head, err := remote.Head(ref, options...)
	if busy(err) {
		return manifest{}, err
	}
	if err == nil {
		if known, ok := m.byDigest.Get(ref.Context().Digest(head.Digest.String()).Name()); ok {
			return known, nil
		}
	}
	top, err := remote.Get(ref, options...)
	if err != nil {
		return manifest{}, err
	}
	found, err := readManifest(ref, top)
	if err == nil && len(found.config) <= maxCachedConfig && len(found.layers) <= maxCachedLayers {
		m.byDigest.Add(ref.Context().Digest(top.Digest.String()).Name(), found)
	}
	return found, err
}

func busy(err error) bool {
	answer, ok := errors.AsType[*transport.Error](err)
	return ok && (answer.StatusCode == http.StatusServiceUnavailable || answer.StatusCode == http.StatusTooManyRequests)
}

func readManifest(ref name.Reference, top *remote.Descriptor) (found manifest, err error) {
	image, err := top.Image()
	if err != nil {
		return found, err
	}
	listed, err := image.Manifest()
	if err != nil {
		return found, err
	}
	if size := listed.Config.Size; size <= 0 || size > maxDocumentBytes {
		return found, sandbox.Errorf(sandbox.CodeInvalid, "%s has a configuration of %d bytes, outside 1 to %d", ref, size, maxDocumentBytes)
	}
	for _, layer := range listed.Layers {
		found.layers = append(found.layers, blob{layer.Digest.String(), layer.Size})
	}
	found.config, err = image.RawConfigFile()
	return found, err
}
