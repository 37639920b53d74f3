// Package oci reads container images from registries and archives.
package oci

import (
	"bytes"
	"context"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// maxDocumentBytes bounds an image's configuration, and an archive's manifests.
const maxDocumentBytes = 8 << 20

// platform is what this host's sandboxes run.
var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// Image is a container image whose layers have not been read yet.
type Image struct {
	Config v1.Config
	Layers []Layer
}

// Layer is one layer of an [Image].
type Layer struct {
	// Digest is what the image claims as the hash of the uncompressed tar.
	Digest string
	// Size is how many bytes Fetch will read.
	Size  int64
	fetch func(context.Context, *layerstore.Store) (sandbox.Layer, error)
}

// Fetch puts the layer in store, and checks it against its digest.
func (l Layer) Fetch(ctx context.Context, store *layerstore.Store) (sandbox.Layer, error) {
	stored, err := l.fetch(ctx, store)
	if err == nil && stored.Digest != l.Digest {
		err = sandbox.Errorf(sandbox.CodeInvalid, "the image is damaged: layer %s has the digest %s", l.Digest, stored.Digest)
	}
	return stored, err
}

// newImage gives layers their digests from the image's configuration, which it checks.
func newImage(rawConfig []byte, layers []Layer) (*Image, error) {
	config, err := v1.ParseConfigFile(bytes.NewReader(rawConfig))
	if err != nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "the image's configuration is not valid: %v", err)
	}
	if config.OS != "" && config.OS != platform.OS || config.Architecture != "" && config.Architecture != platform.Architecture {
		return nil, sandbox.Errorf(sandbox.CodeUnsupported, "the image is for %.40s/%.40s, and this host runs %s", config.OS, config.Architecture, platform).
			WithHint("Build the image with --platform %s.", platform)
	}
	if len(config.RootFS.DiffIDs) != len(layers) {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "not a container image: it has %d layers, and its configuration lists %d", len(layers), len(config.RootFS.DiffIDs))
	}
	for i, id := range config.RootFS.DiffIDs {
		layers[i].Digest = id.String()
	}
	return &Image{Config: config.Config, Layers: layers}, nil
}
