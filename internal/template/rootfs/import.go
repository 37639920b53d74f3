package rootfs

import (
	"io"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// Import stores a root that another installation derived, unless it is here
// already. The digest can't be checked against the bytes, so both must be trusted.
func (s *Store) Import(digest string, content io.Reader) error {
	if !layerstore.IsDigest(digest) {
		return sandbox.Errorf(sandbox.CodeInvalid, "%.80q is not the digest of a root", digest)
	}
	if _, found := s.Stored(digest); found {
		return nil
	}
	return durable.Write(s.kept.Use(digest), 0o444, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}
