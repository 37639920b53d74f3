package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/durable"
)

// The folders of a repository.
const (
	objectsDir   = "objects/"
	packsDir     = "packs/"
	condemnedDir = "condemned/"
	damagedDir   = "damaged/"
)

// backend is a flat space of files, in which every call sees the effect of all
// that returned before it began. A missing file is [fs.ErrNotExist].
type backend interface {
	fmt.Stringer
	// write publishes a whole file, durably.
	write(ctx context.Context, name string, data []byte) error
	read(ctx context.Context, name string) ([]byte, error)
	// readAt fills buf from offset, or as much of it as the file has.
	readAt(ctx context.Context, name string, buf []byte, offset int64) (int, error)
	exists(ctx context.Context, name string) (bool, error)
	// list returns when each file in a folder was written, by its base name.
	list(ctx context.Context, folder string) (map[string]time.Time, error)
	// remove does nothing if the file is missing.
	remove(ctx context.Context, name string) error
}

// directory is the backend on a local file system.
type directory string

// openDirectory makes the folders, and removes what a crash left half-written.
func openDirectory(path string) (directory, error) {
	for _, folder := range []string{objectsDir, packsDir, condemnedDir, damagedDir, ""} {
		folder = filepath.Join(path, folder)
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return "", err
		}
		entries, err := os.ReadDir(folder)
		if err != nil {
			return "", err
		}
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), durable.TempPrefix) {
				err = errors.Join(err, os.Remove(filepath.Join(folder, entry.Name())))
			}
		}
		// A file that was renamed just before a crash must be durable before it is built on.
		if err = errors.Join(err, durable.Sync(folder)); err != nil {
			return "", err
		}
	}
	return directory(path), durable.Sync(filepath.Dir(path))
}

func (d directory) String() string { return string(d) }

func (d directory) path(name string) string { return filepath.Join(string(d), name) }

func (d directory) write(_ context.Context, name string, data []byte) error {
	return durable.WriteFile(d.path(name), data, 0o600)
}

func (d directory) read(_ context.Context, name string) ([]byte, error) {
	return os.ReadFile(d.path(name))
}

func (d directory) readAt(_ context.Context, name string, buf []byte, offset int64) (int, error) {
	f, err := os.Open(d.path(name))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	n, err := f.ReadAt(buf, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (d directory) exists(_ context.Context, name string) (bool, error) {
	_, err := os.Stat(d.path(name))
	return err == nil, ignoreMissing(err)
}

func (d directory) list(_ context.Context, folder string) (map[string]time.Time, error) {
	entries, err := os.ReadDir(d.path(folder))
	if err != nil {
		return nil, err
	}
	files := make(map[string]time.Time, len(entries))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), durable.TempPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			files[entry.Name()] = info.ModTime()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

func (d directory) remove(_ context.Context, name string) error {
	return ignoreMissing(os.Remove(d.path(name)))
}

// guarded is a backend that changes only while permit allows.
type guarded struct {
	backend
	permit func() error
}

func (g guarded) write(ctx context.Context, name string, data []byte) error {
	if err := g.permit(); err != nil {
		return err
	}
	return g.backend.write(ctx, name, data)
}

func (g guarded) remove(ctx context.Context, name string) error {
	if err := g.permit(); err != nil {
		return err
	}
	return g.backend.remove(ctx, name)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
