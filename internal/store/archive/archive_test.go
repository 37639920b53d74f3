package archive

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func layerOf(data []byte) sandbox.Layer {
	return sandbox.Layer{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data)), Size: int64(len(data))}
}

func header() Header {
	return Header{
		Version: Version, Layers: []sandbox.Layer{layerOf([]byte("layer"))},
		Resources: sandbox.Resources{CPUs: 1, MemoryMiB: 1, DiskMiB: 1},
		Memory:    &Memory{Files: []File{{"pages", 8}}},
	}
}

// unpack returns the archive's parts, in order, and its memory's directory.
func unpack(t testing.TB, archive []byte) (parts []string, dir string, err error) {
	reader, err := NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, "", err
	}
	defer reader.Close()
	keep := func(r io.Reader) error {
		data, err := io.ReadAll(r)
		parts = append(parts, string(data))
		return err
	}
	dir = t.TempDir()
	err = reader.Unpack(Sink{Changes: keep, Root: keep, MemoryDir: dir, Layer: func(_ sandbox.Layer, r io.Reader) (sandbox.Layer, error) {
		err := keep(r)
		return layerOf([]byte(parts[len(parts)-1])), err
	}})
	return parts, dir, err
}

func sample(t testing.TB) (archive, pages []byte) {
	dir, memory := t.TempDir(), t.TempDir()
	file := func(content string) string {
		must(t, os.WriteFile(filepath.Join(dir, content), []byte(content), 0o600))
		return filepath.Join(dir, content)
	}
	pages = make([]byte, 1<<20)
	f, err := os.Create(filepath.Join(memory, "pages"))
	must(t, err)
	defer f.Close()
	for _, offset := range []int{0, 500_000} {
		copy(pages[offset:], "data")
		_, err = f.WriteAt([]byte("data"), int64(offset))
		must(t, err)
	}
	must(t, f.Truncate(int64(len(pages))))
	var out bytes.Buffer
	must(t, Write(&out, header(), Paths{Layers: []string{file("layer")}, Changes: file("changes"), Root: file("root"), MemoryDir: memory}))
	return out.Bytes(), pages
}

func TestRoundTrip(t *testing.T) {
	archive, pages := sample(t)
	parts, dir, err := unpack(t, archive)
	must(t, err)
	got, err := os.ReadFile(filepath.Join(dir, "pages"))
	must(t, err)
	if !slices.Equal(parts, []string{"layer", "changes", "root"}) || !bytes.Equal(got, pages) {
		t.Fatalf("got %q, and the pages are the same: %v", parts, bytes.Equal(got, pages))
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	archive, _ := sample(t)
	for size := range archive {
		if _, _, err := unpack(t, archive[:size]); sandbox.CodeOf(err) != sandbox.CodeInvalid {
			t.Fatalf("the first %d of %d bytes: %v", size, len(archive), err)
		}
	}
}

func TestHostileArchivesAreRefused(t *testing.T) {
	type entry struct {
		name, content string
		kind          byte
	}
	layer, changes, root := entry{name: "layers/0.tar", content: "layer"}, entry{name: changesName}, entry{name: rootName}
	memory := func(name, content string) []entry {
		return []entry{layer, changes, root, {name: name, content: content}}
	}
	for want, test := range map[string]struct {
		edit    func(*Header)
		entries []entry
	}{
		"format version 2":          {edit: func(h *Header) { h.Version = 2 }},
		"more than 1024 layers":     {edit: func(h *Header) { h.Layers = make([]sandbox.Layer, MaxLayers+1) }},
		"larger than 64 GiB":        {edit: func(h *Header) { h.Layers = []sandbox.Layer{{Size: 1}, {Size: 1<<63 - 1}} }},
		"no possible size":          {edit: func(h *Header) { h.Resources.DiskMiB = -1 }},
		`impossible file "../x"`:    {edit: func(h *Header) { h.Memory.Files[0].Name = "../x" }},
		`impossible file "pages"`:   {edit: func(h *Header) { h.Memory.Files[0].Size = 1 << 60 }},
		"ends before layers/0.tar":  {},
		"does not match its digest": {entries: []entry{{name: layer.name, content: "other"}}},
		"not a regular file":        {entries: []entry{{name: layer.name, kind: tar.TypeSymlink}}},
		"in place of changes.tar":   {entries: []entry{layer, {name: "../changes.tar"}}},
		"changes.tar is larger":     {entries: []entry{layer, {name: changesName, content: strings.Repeat("0", 2<<20+1)}}},
		"more entries":              {edit: func(h *Header) { h.Memory = nil }, entries: []entry{layer, changes, root}},
		`pages/5" is no part`:       {entries: memory("memory/pages/5", "four")},
		`pages/-1" is no part`:      {entries: memory("memory/pages/-1", "x")},
		`other/0" is no part`:       {entries: memory("memory/other/0", "x")},
		`"../pages/0" is no part`:   {entries: memory("../pages/0", "x")},
	} {
		h := header()
		if test.edit != nil {
			test.edit(&h)
		}
		encoded, err := json.Marshal(h)
		must(t, err)
		var out bytes.Buffer
		compressor, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1))
		must(t, err)
		w := tar.NewWriter(compressor)
		for _, e := range append([]entry{{name: headerName, content: string(encoded)}}, test.entries...) {
			must(t, w.WriteHeader(&tar.Header{Name: e.name, Typeflag: e.kind, Size: int64(len(e.content))}))
			_, err = io.WriteString(w, e.content)
			must(t, err)
		}
		must(t, w.Close())
		must(t, compressor.Close())
		if _, _, err := unpack(t, out.Bytes()); sandbox.CodeOf(err) == sandbox.CodeInternal || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyTheHolesOfChangedFilesExpandFreely(t *testing.T) {
	zeros := filepath.Join(t.TempDir(), "zeros")
	must(t, os.WriteFile(zeros, nil, 0o600))
	const size = freeExpansion + 64<<20
	must(t, os.Truncate(zeros, size))
	empty := filepath.Join(t.TempDir(), "empty")
	must(t, os.WriteFile(empty, nil, 0o600))
	discard := func(r io.Reader) error { _, err := io.Copy(io.Discard, r); return err }
	roundTrip := func(layers []sandbox.Layer, paths Paths) error {
		var out bytes.Buffer
		must(t, Write(&out, Header{Layers: layers, Resources: sandbox.Resources{CPUs: 1, MemoryMiB: 1, DiskMiB: 1024}}, paths))
		reader, err := NewReader(&out)
		must(t, err)
		defer reader.Close()
		return reader.Unpack(Sink{Changes: discard, Layer: func(want sandbox.Layer, r io.Reader) (sandbox.Layer, error) { return want, discard(r) }})
	}
	must(t, roundTrip(nil, Paths{Changes: zeros}))
	err := roundTrip([]sandbox.Layer{{Digest: layerOf(nil).Digest, Size: size}}, Paths{Layers: []string{zeros}, Changes: empty})
	if sandbox.CodeOf(err) != sandbox.CodeTooLarge {
		t.Fatal(err)
	}
}
