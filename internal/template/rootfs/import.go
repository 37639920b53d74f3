package rootfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/brig-sandbox/brig/internal/durable"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Import stores a root that another installation derived. It is named by the
// hash of its bytes, so it can never pass for one that is derived here.
func (s *Store) Import(content io.Reader) (sandbox.Root, error) {
	f, err := os.CreateTemp(s.Path(), durable.TempPrefix)
	if err != nil {
		return sandbox.Root{}, err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	// The prefix keeps the bytes from being the inputs of a derived root.
	hash := sha256.New()
	hash.Write([]byte("imported root\n"))
	if _, err := io.Copy(io.MultiWriter(f, hash), content); err != nil {
		return sandbox.Root{}, err
	}
	root, found := s.Find(fmt.Sprintf("sha256:%x", hash.Sum(nil)))
	if found {
		return root, nil
	}
	if err := errors.Join(f.Chmod(0o444), f.Sync()); err != nil {
		return sandbox.Root{}, err
	}
	return root, durable.Rename(f.Name(), root.Path)
}
