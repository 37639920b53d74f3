package qemu

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/brig-sandbox/brig/internal/driver/microvm"
)

const (
	pageSize = 4096
	// chunkPages is how many pages are examined, and at most copied, at a time.
	chunkPages = 512
)

// The bits of an entry in /proc/PID/pagemap.
const (
	pageOfFile  = 1 << 61
	pageSwapped = 1 << 62
	pagePresent = 1 << 63
)

// saveChangedPages finds the guest's memory in a stopped QEMU, and writes to to.Memory those pages that
// it no longer shares with its file and that have changed since the last save. QEMU offers no log of them.
func saveChangedPages(ctx context.Context, pid int, size int64, to microvm.SaveTarget) (err error) {
	var files [3]*os.File
	for i, name := range []string{"maps", "pagemap", "mem"} {
		if files[i], err = os.Open(fmt.Sprintf("/proc/%d/%s", pid, name)); err != nil {
			return err
		}
		defer files[i].Close()
	}
	maps, pagemap, memory := files[0], files[1], files[2]
	base, err := findMapping(maps, microvm.JailMemory, size)
	if err != nil {
		return err
	}
	out, err := os.OpenFile(to.Memory, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()

	sums, err := loadSums(to.Sums, size/pageSize)
	if err != nil {
		return err
	}
	entries, data := make([]byte, chunkPages*8), make([]byte, chunkPages*pageSize)
	changed := func(page int64) bool {
		entry := binary.NativeEndian.Uint64(entries[page*8:])
		return entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0
	}
	for chunk := int64(0); chunk < size; chunk += chunkPages * pageSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		pages := min(chunkPages, (size-chunk)/pageSize)
		if _, err := pagemap.ReadAt(entries[:pages*8], (base+chunk)/pageSize*8); err != nil {
			return err
		}
		for first := int64(0); first < pages; first++ {
			end := first
			for end < pages && changed(end) {
				end++
			}
			if end == first {
				continue
			}
			run, offset := data[:(end-first)*pageSize], chunk+first*pageSize
			if _, err := memory.ReadAt(run, base+offset); err != nil {
				return err
			}
			if err := sums.writeChanged(out, run, offset); err != nil {
				return err
			}
			first = end
		}
	}
	return os.WriteFile(to.Sums, sums, 0o600)
}

// findMapping returns the address at which the first size bytes of the named
// file are mapped, given a process's list of mappings.
func findMapping(maps io.Reader, name string, size int64) (int64, error) {
	var base, mapped int64
	lines := bufio.NewScanner(maps)
	for lines.Scan() && mapped < size {
		// The file is marked as deleted once its snapshot is.
		if !strings.HasSuffix(strings.TrimSuffix(lines.Text(), " (deleted)"), name) {
			continue
		}
		var start, end, offset int64
		var permissions string
		if _, err := fmt.Sscanf(lines.Text(), "%x-%x %s %x", &start, &end, &permissions, &offset); err != nil {
			return 0, err
		}
		if offset == 0 {
			base, mapped = start, 0
		}
		if permissions == "rw-p" && offset == mapped && start == base+offset {
			mapped += end - start
		}
	}
	if mapped < size {
		return 0, errors.Join(errors.New("the guest's memory is not mapped in QEMU"), lines.Err())
	}
	return base, nil
}
