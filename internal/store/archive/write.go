package archive

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Paths names the files that an archive is written from.
type Paths struct {
	// Layers has one tar for each of the header's layers.
	Layers []string
	// Changes is the layer of what the sandbox changed.
	Changes string
	// Root and MemoryDir are used if the header has memory.
	Root, MemoryDir string
}

// Write writes an archive. It fills in the header's version and memory files.
// After an error, what was written is refused by [Reader].
func Write(w io.Writer, h Header, paths Paths) error {
	h.Version = Version
	if h.Memory != nil {
		files, err := listFiles(paths.MemoryDir)
		if err != nil {
			return err
		}
		h.Memory = &Memory{Stamp: h.Memory.Stamp, Root: h.Memory.Root, Files: files}
	}
	if err := h.check(); err != nil {
		return err
	}
	header, err := json.Marshal(h)
	if err != nil {
		return err
	}
	compressor, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	out := writer{tar.NewWriter(compressor), h}
	if err := out.begin(headerName, int64(len(header))); err != nil {
		return err
	}
	if _, err := out.Write(header); err != nil {
		return err
	}
	if err := out.content(paths); err != nil {
		return err
	}
	if err := out.Close(); err != nil {
		return err
	}
	return compressor.Close()
}

func listFiles(dir string) (files []File, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		files = append(files, File{entry.Name(), info.Size()})
	}
	return files, nil
}

type writer struct {
	*tar.Writer
	header Header
}

func (w writer) content(paths Paths) error {
	for i, path := range paths.Layers {
		if err := w.file(fmt.Sprintf(layerFormat, i), path); err != nil {
			return err
		}
	}
	if err := w.file(changesName, paths.Changes); err != nil || w.header.Memory == nil {
		return err
	}
	if err := w.file(rootName, paths.Root); err != nil {
		return err
	}
	for _, file := range w.header.Memory.Files {
		if err := w.sparseFile(file, paths.MemoryDir); err != nil {
			return err
		}
	}
	return nil
}

func (w writer) begin(name string, size int64) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o600, ModTime: w.header.TakenAt})
}

func (w writer) section(name string, f *os.File, start, end int64) error {
	if err := w.begin(name, end-start); err != nil {
		return err
	}
	_, err := io.Copy(w, io.NewSectionReader(f, start, end-start))
	return errors.Join(err, w.Flush())
}

func (w writer) file(name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return w.section(name, f, 0, info.Size())
}

// sparseFile writes one entry for each run of data.
func (w writer) sparseFile(file File, dir string) error {
	f, err := os.Open(filepath.Join(dir, file.Name))
	if err != nil {
		return err
	}
	defer f.Close()
	for offset := int64(0); offset < file.Size; {
		start, end, err := snapshot.NextData(f, offset, file.Size)
		if err == nil && start < end {
			err = w.section(fmt.Sprintf(memoryFormat, file.Name, start), f, start, end)
		}
		if err != nil {
			return err
		}
		offset = end
	}
	return nil
}
