// Package workingset records which parts of a memory file a guest has touched, and reads them ahead of its next start.
package workingset

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

const (
	version = 1
	// blockSize is the unit of a set. One call reads no more ahead on some disks.
	blockSize = 128 << 10
	// maxBlocks bounds what one start reads ahead.
	maxBlocks = 256 << 20 / blockSize
)

// Set lists blocks of a file by their numbers.
type Set []int64

type record struct {
	Version int `json:"version"`
	Blocks  Set `json:"blocks"`
}

// OfProcess returns the blocks of which a process has a page mapped, in the file of the given size whose path ends in name.
func OfProcess(pid int, name string, size int64) (Set, error) {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	defer maps.Close()
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()

	var set Set
	lines := bufio.NewScanner(maps)
	// The process is not trusted, so no more is examined than one copy of the file.
	for left := size; left > 0 && lines.Scan(); {
		// The file is marked as deleted once its snapshot is.
		if !strings.HasSuffix(strings.TrimSuffix(lines.Text(), " (deleted)"), name) {
			continue
		}
		var start, end, offset int64
		var permissions string
		if _, err := fmt.Sscanf(lines.Text(), "%x-%x %s %x", &start, &end, &permissions, &offset); err != nil {
			return nil, err
		}
		length := min(end-start, left)
		left -= length
		if set, err = set.appendPresent(pagemap, start, offset, length); err != nil {
			return nil, err
		}
	}
	return set[:min(len(set), maxBlocks)], lines.Err()
}

// appendPresent adds the blocks that have a page in length bytes at address, where the file is mapped from offset.
func (s Set) appendPresent(pagemap *os.File, address, offset, length int64) (Set, error) {
	const entrySize, present = 8, 1 << 63
	page := int64(os.Getpagesize())
	entries := make([]byte, 4096*entrySize)
	for done := int64(0); done < length && len(s) < maxBlocks; {
		batch := entries[:min(int64(len(entries)), (length-done)/page*entrySize)]
		if _, err := pagemap.ReadAt(batch, (address+done)/page*entrySize); err != nil {
			return nil, err
		}
		for ; len(batch) > 0; batch, done = batch[entrySize:], done+page {
			block := (offset + done) / blockSize
			if binary.NativeEndian.Uint64(batch)&present != 0 && (len(s) == 0 || s[len(s)-1] != block) {
				s = append(s, block)
			}
		}
	}
	return s, nil
}

// ofData returns the first blocks of f that are not holes.
func ofData(f *os.File) (s Set) {
	for block := int64(0); len(s) < maxBlocks; {
		data, found, _ := reflink.NextData(f, block*blockSize)
		if !found {
			break
		}
		for block = data.Start / blockSize; block*blockSize < data.End && len(s) < maxBlocks; block++ {
			s = append(s, block)
		}
	}
	return s
}

// Write stores the set at path.
func (s Set) Write(path string) error {
	data, err := json.Marshal(record{version, s})
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// Read returns the set at path.
func Read(path string) (Set, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var stored record
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	if stored.Version != version {
		return nil, fmt.Errorf("the working set has version %d, not %d", stored.Version, version)
	}
	return stored.Blocks[:min(len(stored.Blocks), maxBlocks)], nil
}

// Prefetch has the host begin to read the set's blocks of f. An empty set stands for the blocks that were ever written.
func (s Set) Prefetch(ctx context.Context, f *os.File) {
	if len(s) == 0 {
		s = ofData(f)
	}
	for _, block := range s {
		if ctx.Err() != nil || unix.Fadvise(int(f.Fd()), block*blockSize, blockSize, unix.FADV_WILLNEED) != nil {
			return
		}
	}
}
