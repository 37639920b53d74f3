package layerstore

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// At any point a stream may have grown to expansionSlack plus maxExpansion
// times what was read of it. Real layers grow two to ten times.
const (
	maxExpansion   = 200
	expansionSlack = 256 << 20
	maxWindow      = 128 << 20
)

var (
	gzipMagic  = []byte{0x1f, 0x8b}
	bzip2Magic = []byte("BZh")
	xzMagic    = []byte("\xfd7zX")
	zstdMagic  = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// Import stores a tar that may be compressed with gzip, zstd, xz or bzip2. An error of r is returned as it is.
func (s *Store) Import(ctx context.Context, r io.Reader) (sandbox.Layer, error) {
	return s.Write(ctx, func(w io.Writer) error {
		source := &countingReader{r: r}
		plain, err := decompress(bufio.NewReaderSize(source, 64<<10))
		if err != nil {
			return source.attributeError(err)
		}
		defer plain.Close()
		if _, err = io.Copy(w, &expansionGuard{plain: plain, source: source}); err != nil {
			return err
		}
		return source.err
	})
}

func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	switch start, _ := r.Peek(len(zstdMagic)); {
	case bytes.HasPrefix(start, gzipMagic):
		return gzip.NewReader(r)
	case bytes.HasPrefix(start, zstdMagic):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(start, xzMagic):
		decoder, err := xz.NewReader(r, maxWindow)
		return io.NopCloser(decoder), err
	case bytes.HasPrefix(start, bzip2Magic):
		return io.NopCloser(bzip2.NewReader(r)), nil
	default:
		return io.NopCloser(r), nil
	}
}

type countingReader struct {
	r    io.Reader
	read int64
	err  error // the first failure
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.read += int64(n)
	if c.err == nil && err != nil && !errors.Is(err, io.EOF) {
		c.err = err
	}
	return n, err
}

// attributeError tells a failure to read the source from damage in what was read.
func (c *countingReader) attributeError(err error) error {
	if c.err != nil {
		return c.err
	}
	return sandbox.Errorf(sandbox.CodeInvalid, "the compressed archive is damaged: %v", err)
}

type expansionGuard struct {
	plain  io.Reader
	source *countingReader
	read   int64
}

func (g *expansionGuard) Read(p []byte) (int, error) {
	n, err := g.plain.Read(p)
	if g.read += int64(n); g.read > expansionSlack+maxExpansion*g.source.read {
		return 0, sandbox.Errorf(sandbox.CodeTooLarge, "the archive expands more than %d times, like a decompression bomb", maxExpansion).
			WithHint("If it is meant to, send it uncompressed.")
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = g.source.attributeError(err)
	}
	return n, err
}
