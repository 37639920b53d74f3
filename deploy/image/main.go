// Command image packs tar files as the layers of an OCI image archive, and can push the image.
package main

import (
	"archive/tar"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type options struct {
	version, entrypoint, output, push string
	layers                            []string
}

func main() {
	var o options
	flag.StringVar(&o.version, "version", "dev", "the image's version, and its tag in the archive")
	flag.StringVar(&o.entrypoint, "entrypoint", "/usr/local/bin/brig", "the command that the image runs")
	flag.StringVar(&o.output, "output", "", "the archive to write")
	flag.StringVar(&o.push, "push", "", "HOST/REPOSITORY:TAG to push to, with the credentials of docker or podman login")
	flag.Parse()
	o.layers = flag.Args()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if o.output == "" || len(o.layers) == 0 {
		return errors.New("give -output and at least one layer's tar file")
	}
	// Strict, so that nothing goes to a registry that was not named.
	target, err := name.NewTag(o.push, name.StrictValidation)
	if o.push != "" && err != nil {
		return fmt.Errorf("can't push to %q: write HOST/REPOSITORY:TAG", o.push)
	}
	image, err := assemble(o)
	if err != nil {
		return err
	}
	digest, err := image.Digest()
	if err != nil {
		return err
	}
	if err := writeArchive(o.output, image, o.version); err != nil {
		return err
	}
	fmt.Println("Wrote", o.output)
	if o.push == "" {
		return nil
	}
	if err := remote.Write(target, image, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", target, err)
	}
	fmt.Printf("Pushed %s@%s\n", target, digest)
	return nil
}

func assemble(o options) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Created: v1.Time{Time: time.Now().UTC()}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: strings.Fields(o.entrypoint),
			Env:        []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels:     map[string]string{"org.opencontainers.image.version": o.version},
		},
	})
	if err != nil {
		return nil, err
	}
	image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
	for _, path := range o.layers {
		layer, err := tarball.LayerFromFile(path, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}

// writeArchive writes a tar file of an OCI image layout.
func writeArchive(path string, image v1.Image, tag string) error {
	dir, err := os.MkdirTemp("", "brig-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	index, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// Without a full name, containerd imports it under one that the kubelet can't use.
	names := map[string]string{"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": "localhost/brig:" + tag}
	if err := index.AppendImage(image, layout.WithAnnotations(names)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	if err := errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
