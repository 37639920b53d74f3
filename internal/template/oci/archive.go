package oci

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// maxIndexDepth bounds how many indexes may lead to an image.
const maxIndexDepth = 4

// FromArchive reads the one image in the files of a `docker save` or OCI
// archive. Fetching its layers reads files, so that must stay open.
func FromArchive(files *fstree.Tree) (*Image, error) {
	a := archive{files}
	switch {
	case files.Lookup("manifest.json") != nil:
		return a.dockerImage()
	case files.Lookup("index.json") != nil:
		return a.ociImage("index.json", 0)
	default:
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "not an image archive: it has neither manifest.json nor index.json").
			WithHint("Make it with `docker save` or as an OCI archive. `docker export` makes another format.")
	}
}

type archive struct{ files *fstree.Tree }

func (a archive) dockerImage() (*Image, error) {
	var images []struct {
		Config string
		Layers []string
	}
	if err := a.decode("manifest.json", &images); err != nil {
		return nil, err
	}
	if len(images) != 1 {
		return nil, notOneImage(len(images))
	}
	return a.image(images[0].Config, images[0].Layers)
}

func (a archive) ociImage(name string, depth int) (*Image, error) {
	// The document is an index or an image's manifest.
	var document struct {
		Manifests []v1.Descriptor `json:"manifests"`
		Config    *v1.Descriptor  `json:"config"`
		Layers    []v1.Descriptor `json:"layers"`
	}
	if err := a.decode(name, &document); err != nil {
		return nil, err
	}
	if document.Config != nil {
		var layers []string
		for _, layer := range document.Layers {
			layers = append(layers, blobPath(layer))
		}
		return a.image(blobPath(*document.Config), layers)
	}
	// One image may be listed once for each of its tags.
	candidates := map[string]bool{}
	for _, manifest := range document.Manifests {
		if manifest.Platform == nil || manifest.Platform.Satisfies(platform) {
			name = blobPath(manifest)
			candidates[name] = true
		}
	}
	if len(candidates) != 1 {
		return nil, notOneImage(len(candidates))
	}
	if depth == maxIndexDepth {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "the archive's indexes nest more than %d deep", maxIndexDepth)
	}
	return a.ociImage(name, depth+1)
}

func blobPath(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }

func notOneImage(count int) error {
	return sandbox.Errorf(sandbox.CodeInvalid, "the archive holds %d images for %s", count, platform).WithHint("Save exactly one.")
}

func (a archive) image(configName string, layerNames []string) (*Image, error) {
	config, err := a.read(configName)
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, name := range layerNames {
		_, file, err := a.files.Resolve(name)
		if err != nil {
			return nil, err
		}
		if file == nil || file.Kind != fstree.Regular {
			return nil, missing(name)
		}
		layers = append(layers, Layer{Size: file.Size, fetch: func(ctx context.Context, store *layerstore.Store) (sandbox.Layer, error) {
			blob, err := file.Open()
			if err != nil {
				return sandbox.Layer{}, err
			}
			return store.Import(ctx, blob)
		}})
	}
	return newImage(config, layers)
}

func (a archive) read(name string) ([]byte, error) {
	data, err := a.files.ReadFile(name, maxDocumentBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing(name)
	}
	return data, err
}

func (a archive) decode(name string, v any) error {
	data, err := a.read(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return sandbox.Errorf(sandbox.CodeInvalid, "the archive's %s is not valid: %v", name, err)
	}
	return nil
}

func missing(name string) error {
	return sandbox.Errorf(sandbox.CodeInvalid, "the archive lacks its file %.200q", name)
}
