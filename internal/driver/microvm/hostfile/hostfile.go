// Package hostfile has the operations on the host's files that the parts of
// the microVM driver share.
package hostfile

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

// Digest returns the SHA-256 of the files' contents, one after another, in hex.
func Digest(paths ...string) (string, error) {
	hash := sha256.New()
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(hash, f)
		if err := errors.Join(err, f.Close()); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// PublishDir makes the directory path appear whole or not at all. fill must
// sync the files that it writes. If another process gets there first, its directory stays.
func PublishDir(path string, fill func(dir string) error) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), durable.TempPrefix)
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return err
	}
	if err := durable.Sync(dir); err != nil {
		return err
	}
	if err := durable.Rename(dir, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Share gives the file from, which never changes, the second name to. One
// file has one page cache, so a link is better than a clone where it can be had.
func Share(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return reflink.Clone(from, to)
}

// CreateSparse makes a new file of the given size that is all one hole.
func CreateSparse(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = f.Truncate(size)
	return errors.Join(err, f.Close())
}
