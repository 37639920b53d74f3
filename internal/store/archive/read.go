package archive

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/klauspost/compress/zstd"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Reader reads one archive. Failures of the archive are *sandbox.Error.
type Reader struct {
	// Header is within this package's limits, and otherwise the archive's word.
	Header Header

	decoder *zstd.Decoder
	stream  *expanding
	entries *tar.Reader
}

// NewReader reads an archive's header. The caller closes the reader.
func NewReader(r io.Reader) (*Reader, error) {
	source := &counted{Reader: r}
	decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
	if err != nil {
		return nil, err
	}
	stream := &expanding{output: counted{Reader: decoder}, source: source}
	a := &Reader{decoder: decoder, stream: stream, entries: tar.NewReader(stream)}
	err = a.entry(headerName, maxHeaderBytes, func(content io.Reader) error {
		if err := json.NewDecoder(content).Decode(&a.Header); err != nil {
			return malformed("%s: %v", headerName, err)
		}
		return a.Header.check()
	})
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close releases the reader's memory.
func (a *Reader) Close() { a.decoder.Close() }

// Sink takes the content of an archive. Each function reads to the end.
type Sink struct {
	// Layer stores what should be the layer want of the template, and says what it was.
	Layer   func(want sandbox.Layer, content io.Reader) (sandbox.Layer, error)
	Changes func(io.Reader) error
	// Root and the empty directory MemoryDir take the memory. If Root is nil, memory is skipped.
	Root      func(io.Reader) error
	MemoryDir string
}

// Unpack reads the rest of the archive. What sink got is whole only if it returns nil.
func (a *Reader) Unpack(sink Sink) error {
	for i, want := range a.Header.Layers {
		err := a.entry(fmt.Sprintf(layerFormat, i), want.Size, func(content io.Reader) error {
			got, err := sink.Layer(want, content)
			if err == nil && got != want {
				return malformed("layer %d does not match its digest", i)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	// A layer spends a few blocks on each file, whatever its size.
	a.stream.freeZeros = maxFreeZeros
	if err := a.entry(changesName, 2*int64(a.Header.Resources.DiskMiB)<<20, sink.Changes); err != nil {
		return err
	}
	a.stream.freeZeros = 0
	if a.Header.Memory == nil {
		if _, err := a.next(); err == nil {
			return malformed("it has more entries than its header says")
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	} else if err := a.unpackMemory(sink); err != nil {
		return err
	}
	// Reaching the end is what checks the stream's checksum. Tools pad a tar a little.
	if n, err := io.Copy(io.Discard, io.LimitReader(checked{a.stream}, 1<<20)); err != nil {
		return err
	} else if n == 1<<20 {
		return malformed("it goes on after its end")
	}
	return nil
}

func (a *Reader) unpackMemory(sink Sink) (err error) {
	sizes, files := map[string]int64{}, map[string]*os.File{}
	for _, file := range a.Header.Memory.Files {
		sizes[file.Name] = file.Size
		if sink.Root == nil {
			continue
		}
		f, openErr := os.OpenFile(filepath.Join(sink.MemoryDir, file.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, f.Close()) }()
		if err := f.Truncate(file.Size); err != nil {
			return err
		}
		files[file.Name] = f
	}
	if sink.Root == nil {
		sink.Root = func(io.Reader) error { return nil }
	}
	if err := a.entry(rootName, MaxImageBytes, sink.Root); err != nil {
		return err
	}
	for room := a.Header.memoryBytes(); ; {
		entry, err := a.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Base(path.Dir(entry.Name))
		offset, _ := strconv.ParseInt(path.Base(entry.Name), 10, 64)
		if entry.Name != fmt.Sprintf(memoryFormat, name, offset) || offset < 0 || entry.Size <= 0 || entry.Size > sizes[name]-offset {
			return malformed("%.80q is no part of its memory", entry.Name)
		}
		// Every entry costs something, so that tiny ones can't go on for ever.
		if room -= max(entry.Size, 4096); room < 0 {
			return sandbox.Errorf(sandbox.CodeTooLarge, "the archive's memory is larger than its sandbox could have")
		}
		if f := files[name]; f != nil {
			if _, err := io.Copy(io.NewOffsetWriter(f, offset), checked{a.entries}); err != nil {
				return err
			}
		}
	}
}

// next returns the next entry, which is a regular file, or [io.EOF].
func (a *Reader) next() (*tar.Header, error) {
	entry, err := a.entries.Next()
	if err == nil && entry.Typeflag != tar.TypeReg {
		return nil, malformed("%.80q is not a regular file", entry.Name)
	}
	return entry, blame(err)
}

// entry passes the next entry, which must be called name, to use.
func (a *Reader) entry(name string, limit int64, use func(io.Reader) error) error {
	switch entry, err := a.next(); {
	case errors.Is(err, io.EOF):
		return malformed("it ends before %s", name)
	case err != nil:
		return err
	case entry.Name != name:
		return malformed("it has %.80q in place of %s", entry.Name, name)
	case entry.Size > limit:
		return sandbox.Errorf(sandbox.CodeTooLarge, "the archive's %s is larger than the %d bytes that it may be", name, limit)
	}
	return use(checked{a.entries})
}

type counted struct {
	io.Reader
	bytes int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes += int64(n)
	return n, err
}

// maxFreeZeros is as many holes as an agent puts in a layer.
const maxFreeZeros = 16 << 30

// expanding fails once it has given far more than it has taken from source.
type expanding struct {
	output counted
	source *counted
	// freeZeros is how many zeros will not count. The holes of changed files travel as zeros, and are stored as holes.
	freeZeros int64
}

func (e *expanding) Read(p []byte) (int, error) {
	if e.output.bytes > freeExpansion+maxExpansion*e.source.bytes {
		return 0, sandbox.Errorf(sandbox.CodeTooLarge, "the archive expands to more than %d times its size", maxExpansion).
			WithHint("Remove large, repetitive files from the sandbox, and export it again.")
	}
	n, err := e.output.Read(p)
	if e.freeZeros > 0 && bytes.Count(p[:n], []byte{0}) == n {
		e.freeZeros -= int64(n)
		e.output.bytes -= int64(n)
	}
	return n, err
}

// checked blames the archive for its reader's failures.
type checked struct{ io.Reader }

func (c checked) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	return n, blame(err)
}

func blame(err error) error {
	if errors.Is(err, io.EOF) || sandbox.CodeOf(err) != sandbox.CodeInternal {
		return err
	}
	return malformed("%v", err)
}
