package snapshot

import (
	"bytes"
	"os"

	"github.com/cespare/xxhash/v2"

	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

// Runtimes save memory as whole pages, which shift against the file when the
// guest maps or frees some. So a chunk ends after a page that is chosen by its
// content, and the chunks around a change come out as they did before it.
const (
	pageSize = 4096
	minChunk = 4 * pageSize
	maxChunk = 64 * pageSize
	// cutOdds makes the mean chunk 60 KiB: small enough for a VM's scattered
	// writes, and large enough for the index to be a five-hundredth of the data.
	cutOdds = 12
)

var zeroPage [pageSize]byte

// cut returns the extents of data, which is at offset in its file, without
// their ids. Pages of zeros are in none. Unless data is the last of a run, a
// chunk that may go on is left out, and used is where it starts.
func cut(data []byte, offset int64, seed uint64, last bool) (extents []extent, used int) {
	hash := xxhash.NewWithSeed(seed)
	emit := func(end int) {
		if end > used {
			extents = append(extents, extent{offset: offset + int64(used), length: uint32(end - used)})
		}
		used = end
	}
	for start := 0; start < len(data); start += pageSize {
		end := min(start+pageSize, len(data))
		switch page := data[start:end]; {
		case bytes.Equal(page, zeroPage[:len(page)]):
			emit(start)
			used = end
		case end-used >= maxChunk:
			emit(end)
		case end-used >= minChunk:
			hash.ResetWithSeed(seed)
			_, _ = hash.Write(page)
			if hash.Sum64()%cutOdds == 0 {
				emit(end)
			}
		}
	}
	if last {
		emit(len(data))
	}
	return extents, used
}

// NextData returns the first run of pages at or after offset that is not a
// hole in the first size bytes of f. Past the last run, start is size.
func NextData(f *os.File, offset, size int64) (start, end int64, err error) {
	data, found, err := reflink.NextData(f, offset)
	if err != nil {
		return 0, 0, err
	}
	if !found || data.Start >= size {
		return size, size, nil
	}
	return max(offset, data.Start&^(pageSize-1)), min(size, (data.End+pageSize-1)&^(pageSize-1)), nil
}
