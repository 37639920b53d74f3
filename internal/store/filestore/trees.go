package filestore

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/gnutar"
)

func pack(ctx context.Context, dir, archive string) error {
	f, err := os.Create(archive)
	if err != nil {
		return err
	}
	return errors.Join(gnutar.Create(ctx, f, "--directory", dir, "."), f.Close())
}

// unpack returns a synced directory beside archive that has its content.
func unpack(ctx context.Context, archive string) (string, error) {
	f, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer f.Close()
	dir := archive + ".tree"
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	if err := gnutar.Extract(ctx, f, dir); err != nil {
		return "", err
	}
	return dir, unix.Syncfs(int(f.Fd()))
}
