package firecracker_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver/microvm/firecracker"
)

func saying(version string) []byte { return []byte("#!/bin/sh\necho '" + version + "'\n") }

func TestFind(t *testing.T) {
	for _, c := range []struct{ suffix, firecracker, jailer, problem string }{
		{"", "Firecracker v1.16.1", "Jailer v1.16.1", ""},
		{"-v1.20.0-x86_64", "Firecracker v1.20.0-dev", "Jailer v1.20.0-dev", ""},
		{"", "Firecracker v1.9.1", "Jailer v1.9.1", "needs 1.16.1 or later"},
		{"", "Firecracker v1.16.0", "Jailer v1.16.0", "needs 1.16.1 or later"},
		{"", "Firecracker v1.16.1", "Jailer v1.16.0", "its jailer is 1.16.0"},
		{"", "Firecracker v1.16.1", "", "jailer must be beside"},
		{"", "Jailer v1.16.1", "Jailer v1.16.1", "is not Firecracker"},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "firecracker"+c.suffix)
		must(t, os.WriteFile(path, saying(c.firecracker), 0o755))
		if c.jailer != "" {
			must(t, os.WriteFile(filepath.Join(dir, "jailer"+c.suffix), saying(c.jailer), 0o755))
		}
		programs, err := firecracker.Find(path, "")
		if c.problem != "" {
			expectError(t, err, c.problem)
		} else if err != nil || "Firecracker v"+programs.Version != c.firecracker {
			t.Errorf("%s gave %+v, %v", c.firecracker, programs, err)
		}

		// An unfit one in PATH gives way to a download.
		t.Setenv("PATH", dir)
		if _, err := firecracker.Find("", t.TempDir()); errors.Is(err, firecracker.ErrNotFound) != (c.problem != "" || c.suffix != "") {
			t.Errorf("%s in PATH gave %v", c.firecracker, err)
		}
	}
}

// release returns an archive laid out as Firecracker's release script does.
func release(t *testing.T, programs ...string) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	content := map[string]string{"firecracker": "Firecracker v1.16.1", "jailer": "Jailer v1.16.1"}
	for _, program := range programs {
		for _, suffix := range []string{".debug", ""} {
			data := saying(suffix + content[program])
			must(t, files.WriteHeader(&tar.Header{Name: "release-v1.16.1-x86_64/" + program + "-v1.16.1-x86_64" + suffix, Size: int64(len(data))}))
			_, err := files.Write(data)
			must(t, err)
		}
	}
	must(t, errors.Join(files.Close(), zipped.Close()))
	return archive.Bytes()
}

func TestDownload(t *testing.T) {
	t.Setenv("PATH", "")
	whole, partial := release(t, "firecracker", "jailer"), release(t, "firecracker")
	for _, c := range []struct {
		served, published []byte
		problem           string
	}{
		{whole, whole, ""},
		{append(whole[:len(whole):len(whole)], 0), whole, "not the published"},
		{partial, partial, "lacks Firecracker or its jailer"},
		{whole, nil, "404"},
	} {
		const name = "firecracker-v1.16.1-x86_64.tgz"
		mux := http.NewServeMux()
		mux.HandleFunc("GET /v1.16.1/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(c.served) })
		if c.published != nil {
			mux.HandleFunc("GET /v1.16.1/"+name+".sha256.txt", func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprintf(w, "%x  %s\n", sha256.Sum256(c.published), name)
			})
		}
		server, assets := httptest.NewServer(mux), t.TempDir()
		defer server.Close()
		if got := firecracker.Obtainable(t.Context(), server.Client(), server.URL); got != (c.published != nil) {
			t.Errorf("Obtainable is %t", got)
		}
		err := firecracker.Download(t.Context(), server.Client(), server.URL, assets)
		if c.problem == "" {
			_, found := firecracker.Find("", assets)
			must(t, errors.Join(err, found))
			continue
		}
		expectError(t, err, c.problem)
		if left, _ := os.ReadDir(assets); len(left) > 0 {
			t.Errorf("a failed download left %v", left)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}
