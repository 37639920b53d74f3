package qemu

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/cespare/xxhash/v2"
)

const sumSize = 8

// pageSums is a seed that the guest can't learn, then the hash of each page as it was last written, or zero.
// It lasts no longer than its machine.
type pageSums []byte

// loadSums returns sums that know no page if the file is missing.
func loadSums(path string, pages int64) (pageSums, error) {
	sums, err := os.ReadFile(path)
	if size := (1 + pages) * sumSize; errors.Is(err, fs.ErrNotExist) || err == nil && int64(len(sums)) != size {
		sums = make([]byte, size)
		_, err = rand.Read(sums[:sumSize])
	}
	return sums, err
}

// writeChanged writes to out those pages of data, which is at offset, that have other sums, and notes theirs.
func (s pageSums) writeChanged(out io.WriterAt, data []byte, offset int64) error {
	seed, hash := binary.NativeEndian.Uint64(s), xxhash.New()
	changed := func(at int) bool {
		hash.ResetWithSeed(seed)
		_, _ = hash.Write(data[at:][:pageSize])
		known := s[(1+(offset+int64(at))/pageSize)*sumSize:]
		before, now := binary.NativeEndian.Uint64(known), hash.Sum64()|1
		binary.NativeEndian.PutUint64(known, now)
		return before != now
	}
	for start := 0; start < len(data); start += pageSize {
		end := start
		for end < len(data) && changed(end) {
			end += pageSize
		}
		if _, err := out.WriteAt(data[start:end], offset+int64(start)); err != nil {
			return err
		}
		start = end
	}
	return nil
}
