package template

import "io"

// ImportRoot stores the trusted root that imported memory belongs with. It is collected unless a snapshot takes it.
func (s *Store) ImportRoot(digest string, content io.Reader) error {
	return s.roots.Import(digest, content)
}
