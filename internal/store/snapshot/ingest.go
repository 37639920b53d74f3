package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

var errOtherContent = errors.New("the files differ from their manifest")

// ingester cuts the files in dir into chunks, and adds to packer those that are new.
type ingester struct {
	codec  *codec
	packer *packer
	dir    string
	read   atomic.Int64
}

// withFile calls use with one of the files, and its size. It fails if what use read may not be what was written.
func (in *ingester) withFile(name string, use func(f *os.File, size int64) error) error {
	f, err := os.Open(filepath.Join(in.dir, name))
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = use(f, info.Size())
	}
	if err != nil {
		return err
	}
	return diskpool.LostWrites(f)
}

// ingest leaves the packer to be flushed, as compare does.
func (in *ingester) ingest(ctx context.Context, base map[string]baseFile) ([]file, error) {
	entries, err := os.ReadDir(in.dir)
	if err != nil {
		return nil, err
	}
	files := make([]file, len(entries))
	for i, entry := range entries {
		if !entry.Type().IsRegular() {
			return nil, fmt.Errorf("%s in %s is not a regular file", entry.Name(), in.dir)
		}
		err := in.withFile(entry.Name(), func(f *os.File, size int64) error {
			var same []reflink.Range
			old, known := base[entry.Name()]
			if known {
				same = reflink.Shared(old.File, f)
			}
			kept, unknown := reuse(old.extents, same, size)
			added, err := in.ingestRanges(ctx, f, unknown)
			extents := merge(kept, added)
			files[i] = file{Name: entry.Name(), Size: size, Count: len(extents), extents: extents}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (in *ingester) ingestRanges(ctx context.Context, f *os.File, ranges []reflink.Range) ([]extent, error) {
	// One goroutine reads and cuts, which is cheap; the others hash and compress.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	var batches [][]extent
	group.Go(func() error {
		return in.eachSpan(ctx, f, ranges, func(buffer *[spanSize]byte, span reflink.Range, last bool) int {
			data := buffer[:span.End-span.Start]
			extents, used := cut(data, span.Start, in.codec.cutSeed, last)
			batches = append(batches, extents)
			group.Go(func() error {
				defer spanBuffers.Put(buffer)
				return in.ingestBatch(ctx, data, span.Start, extents)
			})
			return used
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(batches...), nil
}

// eachSpan reads what is not a hole in ranges of f, which are in order. visit takes each buffer over, and returns
// how much of it is done with. That must be all of the last span of a run.
func (in *ingester) eachSpan(ctx context.Context, f *os.File, ranges []reflink.Range, visit func(buffer *[spanSize]byte, span reflink.Range, last bool) (used int)) error {
	// run is kept from one range to the next, as finding its end takes as long as it has extents.
	var run reflink.Range
	for _, r := range ranges {
		for offset := r.Start; offset < r.End; {
			err := ctx.Err()
			if err == nil && offset >= run.End {
				run.Start, run.End, err = NextData(f, offset, ranges[len(ranges)-1].End)
			}
			if err != nil {
				return err
			}
			if offset = max(offset, run.Start); offset >= r.End {
				break
			}
			end := min(run.End, r.End)
			buffer, span := spanBuffers.Get().(*[spanSize]byte), reflink.Range{Start: offset, End: min(end, offset+spanSize)}
			if _, err := f.ReadAt(buffer[:span.End-offset], offset); err != nil {
				return err
			}
			in.read.Add(span.End - offset)
			offset += int64(visit(buffer, span, span.End == end))
		}
	}
	return nil
}

// ingestBatch fills in the ids of extents, which lie in data, and adds the new chunks.
func (in *ingester) ingestBatch(ctx context.Context, data []byte, base int64, extents []extent) error {
	var stored []byte
	for i := range extents {
		e := &extents[i]
		plain := data[e.offset-base:][:e.length]
		e.id = in.codec.name(plain)
		if in.packer.claim(e.id) {
			stored = in.codec.seal(stored[:0], plain, e.id)
			if err := in.packer.add(ctx, e.id, stored); err != nil {
				return err
			}
		}
	}
	return nil
}

// ingestAgain adds the chunks of m that are lost, from their places in the files.
func (in *ingester) ingestAgain(ctx context.Context, m *manifest, lost []chunkID) error {
	wanted := map[chunkID]bool{}
	for _, id := range lost {
		wanted[id] = true
	}
	for _, stored := range m.Files {
		extents := slices.DeleteFunc(slices.Clone(stored.extents), func(e extent) bool {
			defer delete(wanted, e.id)
			return !wanted[e.id]
		})
		if err := in.withFile(stored.Name, func(f *os.File, _ int64) error { return in.ingestExtents(ctx, f, extents) }); err != nil {
			return err
		}
	}
	return in.packer.flush(ctx)
}

// ingestExtents fails with errOtherContent unless f has the extents.
func (in *ingester) ingestExtents(ctx context.Context, f *os.File, extents []extent) error {
	return each(ctx, extents, func(ctx context.Context, e extent) error {
		data, found := make([]byte, e.length), []extent{e}
		if _, err := f.ReadAt(data, e.offset); err != nil {
			return err
		}
		in.read.Add(int64(e.length))
		if err := in.ingestBatch(ctx, data, e.offset, found); err != nil || found[0] == e {
			return err
		}
		return errOtherContent
	})
}

// compare adds the chunks of m that are new, and fails with errOtherContent unless the files are just what m says.
func (in *ingester) compare(ctx context.Context, m *manifest) error {
	entries, err := os.ReadDir(in.dir)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(entries, m.Files, func(entry os.DirEntry, f file) bool { return entry.Name() == f.Name }) {
		return errOtherContent
	}
	for _, stored := range m.Files {
		err := in.withFile(stored.Name, func(f *os.File, size int64) error {
			if size != stored.Size {
				return errOtherContent
			}
			return errors.Join(in.ingestExtents(ctx, f, stored.extents), in.compareGaps(ctx, f, stored))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// compareGaps fails with errOtherContent unless f is zero outside the extents of stored.
func (in *ingester) compareGaps(ctx context.Context, f *os.File, stored file) (differs error) {
	var covered []reflink.Range
	for _, e := range stored.extents {
		covered = reflink.Append(covered, reflink.Range{Start: e.offset, End: e.end()})
	}
	_, gaps := reuse(nil, covered, stored.Size)
	err := in.eachSpan(ctx, f, gaps, func(buffer *[spanSize]byte, span reflink.Range, _ bool) int {
		defer spanBuffers.Put(buffer)
		data := buffer[:span.End-span.Start]
		if bytes.Count(data, []byte{0}) != len(data) {
			differs = errOtherContent
		}
		return len(data)
	})
	return errors.Join(err, differs)
}
