package snapshot

import (
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"sync"

	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

// Base is some files of a stored object, open. What another object's files share
// with them is neither read by a Put nor fetched by a Get. A nil Base has none.
type Base struct {
	key   string
	files map[string]*os.File
	// kept returns the manifest that [Store.KeepBase] left with the files.
	kept func() (*manifest, error)
}

// baseManifest, in the directory of a base, is a copy of its object's manifest.
const baseManifest = ".manifest"

// KeepBase lets the files in dir serve as a base even after the object key has been collected.
func (s *Store) KeepBase(ctx context.Context, key, dir string) error {
	encoded, err := s.local.backend.read(ctx, objectsDir+key)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, baseManifest), encoded, 0o600)
}

// OpenBase opens the files in dir, which are some of those of the object key and never
// change. They may then be removed. Any that can't be opened is left out.
func (s *Store) OpenBase(key, dir string) *Base {
	b := &Base{key: key, files: map[string]*os.File{}}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if f, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
			b.files[entry.Name()] = f
		}
	}
	b.kept = sync.OnceValues(func() (*manifest, error) {
		encoded, _ := io.ReadAll(io.NewSectionReader(b.files[baseManifest], 0, math.MaxInt64)) // What is missing does not decode.
		return decodeManifest(s.codec, key, encoded)
	})
	// It is decoded while the caller captures the files to compare.
	go func() { _, _ = b.kept() }()
	return b
}

// Close lets go of the files. It may be repeated.
func (b *Base) Close() {
	if b == nil {
		return
	}
	for _, f := range b.files {
		_ = f.Close()
	}
}

// baseFile is a file of a [Base], and what the store has of it.
type baseFile struct {
	*os.File
	extents []extent
}

// baseFiles returns nothing if the base has no manifest.
func (s *Store) baseFiles(ctx context.Context, b *Base) map[string]baseFile {
	if b == nil || len(b.files) == 0 {
		return nil
	}
	m, err := b.kept()
	if err != nil {
		m, _, _, err = s.manifest(ctx, b.key)
	}
	if err != nil {
		return nil
	}
	files := map[string]baseFile{}
	for _, stored := range m.Files {
		if f := b.files[stored.Name]; f != nil {
			files[stored.Name] = baseFile{f, stored.extents}
		}
	}
	return files
}

func (e extent) end() int64 { return e.offset + int64(e.length) }

// reuse takes the ranges in which a file of the given size is the same as one with the extents old.
// It returns those of old that the file has too, and the ranges that have to be read for the rest.
func reuse(old []extent, same []reflink.Range, size int64) (kept []extent, unknown []reflink.Range) {
	var next int64
	for _, r := range same {
		first := sort.Search(len(old), func(i int) bool { return old[i].end() > r.Start })
		last := sort.Search(len(old), func(i int) bool { return old[i].offset >= r.End })
		// A chunk that lies partly outside is read again, with its neighbours.
		if first < last && old[first].offset < r.Start {
			r.Start, first = old[first].end(), first+1
		}
		if first < last && old[last-1].end() > r.End {
			r.End, last = old[last-1].offset, last-1
		}
		if r.Start >= r.End {
			continue
		}
		if next < r.Start {
			unknown = append(unknown, reflink.Range{Start: next, End: r.Start})
		}
		kept, next = append(kept, old[first:last]...), r.End
	}
	if next < size {
		unknown = append(unknown, reflink.Range{Start: next, End: size})
	}
	return kept, unknown
}

// merge returns two lists of extents, each in order, as one.
func merge(many, few []extent) []extent {
	all := make([]extent, 0, len(many)+len(few))
	for _, e := range few {
		before, _ := slices.BinarySearchFunc(many, e, byOffset)
		all, many = append(append(all, many[:before]...), e), many[before:]
	}
	return append(all, many...)
}

// cloneInto gives f those of wanted that the base has in the same place, and returns the others.
func (b baseFile) cloneInto(f *os.File, wanted []extent) (missing []extent, err error) {
	var shared []reflink.Range
	for _, e := range wanted {
		at, found := slices.BinarySearchFunc(b.extents, e, byOffset)
		if found && b.extents[at] == e && e.length%pageSize == 0 {
			shared = reflink.Append(shared, reflink.Range{Start: e.offset, End: e.end()})
		} else {
			missing = append(missing, e)
		}
	}
	for _, r := range shared {
		if err := reflink.CloneRange(f, r.Start, b.File, r); err != nil {
			return nil, err
		}
	}
	return missing, nil
}
