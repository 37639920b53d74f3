package layerstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// Dir is a directory of files named by digests. It remembers when each was last
// asked for, so that pruning spares what work in progress has not yet recorded.
type Dir struct {
	path, suffix string

	mu   sync.Mutex
	used map[string]time.Time // guarded by mu
}

// OpenDir returns the directory at path, which it makes if needed, whose files' names end in suffix.
func OpenDir(path, suffix string, perm fs.FileMode) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return &Dir{path: path, suffix: suffix, used: map[string]time.Time{}}, os.MkdirAll(path, perm)
}

// Path returns the directory's absolute path.
func (d *Dir) Path() string { return d.path }

// File returns the path of a digest's file, which may not exist.
func (d *Dir) File(digest string) string {
	return filepath.Join(d.path, filepath.Base(Hex(digest))+d.suffix)
}

// Use is [Dir.File] that notes the use.
func (d *Dir) Use(digest string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used[digest] = time.Now()
	return d.File(digest)
}

// Prune deletes each file that keep does not name and that has not been used
// since idleSince. It returns the bytes freed.
func (d *Dir) Prune(keep map[string]bool, idleSince time.Time) (freed int64, err error) {
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), d.suffix)
		digest := digestPrefix + name
		info, statErr := entry.Info()
		if !ok || !IsDigest(digest) || keep[digest] || statErr != nil {
			continue
		}
		d.mu.Lock()
		if d.used[digest].Before(idleSince) {
			delete(d.used, digest)
			freed += info.Size()
			err = errors.Join(err, os.Remove(filepath.Join(d.path, entry.Name())))
		}
		d.mu.Unlock()
	}
	return freed, err
}
