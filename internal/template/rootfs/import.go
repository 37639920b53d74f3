package rootfs

import (
	"io"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Import stores a root that another installation derived, unless it is here
// already. The digest can't be checked against the bytes, so both must be trusted.
func (s *Store) Import(digest string, content io.Reader) error {
	switch root, found := s.Find(digest); {
	case found:
		return nil
	case root.Path == "":
		return sandbox.Errorf(sandbox.CodeInvalid, "%.80q is not the digest of a root", digest)
	default:
		return durable.Write(root.Path, 0o444, func(w io.Writer) error {
			_, err := io.Copy(w, content)
			return err
		})
	}
}
