package firecracker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/lib/durable"
)

// Release is the version that is downloaded.
const Release = "v1.16.1"

const (
	// OfficialReleases is where Firecracker's makers publish it.
	OfficialReleases = "https://github.com/firecracker-microvm/firecracker/releases/download"

	releaseSuffix   = "-" + Release + "-x86_64"
	archivePath     = "/" + Release + "/" + Name + releaseSuffix + ".tgz"
	checksumPath    = archivePath + ".sha256.txt"
	maxArchiveBytes = 128 << 20
)

func downloadDir(assets string) string { return filepath.Join(assets, Name+"-"+Release) }

// Obtainable reports whether releases answers, within a few seconds, that it has [Release].
func Obtainable(ctx context.Context, client *http.Client, releases string) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err := get(ctx, client, releases+checksumPath)
	return err == nil
}

// Download puts [Release] where [Find] looks in assets. It verifies the
// archive against the checksum that is published beside it.
func Download(ctx context.Context, client *http.Client, releases, assets string) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	published, err := get(ctx, client, releases+checksumPath)
	if err != nil {
		return err
	}
	archive, err := get(ctx, client, releases+archivePath)
	if err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(string(published)), " ")
	if got := fmt.Sprintf("%x", sha256.Sum256(archive)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has the checksum %s, not the published %.64q", releases+archivePath, got, want)
	}
	return hostfile.PublishDir(downloadDir(assets), func(dir string) error { return unpack(archive, dir) })
}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	answer, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, answer.Status)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, answer.Body, maxArchiveBytes))
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", url, err)
	}
	return body, nil
}

func unpack(archive []byte, dir string) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	wanted := map[string]string{Name + releaseSuffix: Name, jailerName + releaseSuffix: jailerName}
	for files := tar.NewReader(unzipped); len(wanted) > 0; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return errors.New("the release lacks Firecracker or its jailer")
		} else if err != nil {
			return err
		}
		name, ok := wanted[path.Base(header.Name)]
		if !ok || header.Typeflag != tar.TypeReg {
			continue
		}
		delete(wanted, path.Base(header.Name))
		if err := durable.Write(filepath.Join(dir, name), 0o755, func(w io.Writer) error {
			_, err := io.Copy(w, files)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}
