package client

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

// A real agent sends no such archives, so they are made here.
func TestUnpackStaysInsideItsRoot(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o6777} }
	link := func(kind byte, name, target string) tar.Header {
		return tar.Header{Name: name, Typeflag: kind, Linkname: target}
	}
	for name, c := range map[string]struct {
		entries []tar.Header
		refused bool
	}{
		"a parent":                   {[]tar.Header{file("a/../../precious")}, true},
		"an absolute name":           {[]tar.Header{file("/precious")}, true},
		"through a link":             {[]tar.Header{link(tar.TypeSymlink, "up", ".."), file("up/precious")}, true},
		"a hard link":                {[]tar.Header{link(tar.TypeLink, "same", "../precious")}, true},
		"a directory through a link": {[]tar.Header{link(tar.TypeSymlink, "up", ".."), {Name: "up/", Typeflag: tar.TypeDir}}, true},
		"onto a link":                {[]tar.Header{link(tar.TypeSymlink, "x", "../precious"), file("x")}, false},
		"a device":                   {[]tar.Header{file("x"), {Name: "x", Typeflag: tar.TypeChar}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			outside := t.TempDir()
			precious, inside := filepath.Join(outside, "precious"), filepath.Join(outside, "inside")
			check(t, os.WriteFile(precious, []byte("mine"), 0o600))
			check(t, os.Mkdir(inside, 0o700))
			var packed bytes.Buffer
			archive := tar.NewWriter(&packed)
			for _, header := range c.entries {
				check(t, archive.WriteHeader(&header))
			}
			check(t, archive.Close())
			root, err := os.OpenRoot(inside)
			check(t, err)
			defer root.Close()

			if err := unpack(&packed, root); (err != nil) != c.refused {
				t.Errorf("unpack returned %v", err)
			}
			entries, _ := os.ReadDir(outside)
			if content, _ := os.ReadFile(precious); string(content) != "mine" || len(entries) != 2 {
				t.Errorf("outside there are now %v, and the file holds %q", entries, content)
			}
			if info, err := root.Lstat("x"); !c.refused && (err != nil || info.Mode() != info.Mode().Perm()) {
				t.Errorf("x is not a plain file: %v, %v", info, err)
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A real agent sends no such archives either.
func TestRepackWritesThroughNoLink(t *testing.T) {
	link := tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: "/etc"}
	for _, entries := range [][]tar.Header{
		{{Name: "../a"}}, {{Name: "/a"}}, {{Name: "../", Typeflag: tar.TypeDir}}, {link, {Name: "up/a"}}, {link, {Name: "up/", Typeflag: tar.TypeDir}},
	} {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for _, header := range entries {
			check(t, archive.WriteHeader(&header))
		}
		check(t, archive.Close())
		if repack(new(bytes.Buffer), &packed, nil) == nil {
			t.Errorf("%+v was taken", entries)
		}
	}
}
