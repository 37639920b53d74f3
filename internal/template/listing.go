package template

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"

	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// listingSuffix marks, and versions, a stored listing: scan records, gzipped for the checksum.
const listingSuffix = ".listing1"

// unscanned is what the agent leaves out of a scan, besides mounts.
var unscanned = []string{"/etc/hostname", "/etc/hosts", "/etc/machine-id"}

// Listing returns what [layer.Scan] finds in an untouched sandbox of an image,
// so that a diff against it gives all that a sandbox has changed.
func (s *Store) Listing(ctx context.Context, imageDigest string) (layer.Listing, error) {
	image, err := s.Image(ctx, imageDigest)
	if err != nil {
		return nil, err
	}
	// Working it out reads all over the layers, which from a cold disk takes a minute.
	path := s.listings.Use(s.roots.Digest(image.Layers))
	if listing, err := readListing(path); err == nil {
		return listing, nil
	}
	stack, err := s.roots.Mount(ctx, image.Layers)
	if err != nil {
		return nil, err
	}
	defer stack.Close()
	listing := layer.FromTree(stack.Tree).Without(rootfs.MountPoints...).Without(unscanned...)
	if err := writeListing(path, listing); err != nil {
		s.config.Log.Warn("could not store an image's listing", "image", imageDigest, "error", err)
	}
	return listing, nil
}

func writeListing(path string, listing layer.Listing) error {
	return durable.Write(path, 0o400, func(w io.Writer) error {
		var records []byte
		for _, entry := range listing {
			records = entry.Append(records)
		}
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
		_, err := compressed.Write(records)
		return errors.Join(err, compressed.Close())
	})
}

func readListing(path string) (listing layer.Listing, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	compressed, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	records := bufio.NewReader(compressed)
	for {
		entry, err := wire.ReadScanEntry(records)
		if errors.Is(err, io.EOF) {
			return listing, nil
		} else if err != nil {
			return nil, err
		}
		listing = append(listing, entry)
	}
}
