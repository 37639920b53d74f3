package template

import (
	"io"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// ImportRoot stores the root that imported memory belongs with. It is collected unless a snapshot takes it.
func (s *Store) ImportRoot(content io.Reader) (sandbox.Root, error) { return s.roots.Import(content) }
