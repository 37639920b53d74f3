package qemu

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestFindMapping(t *testing.T) {
	const (
		other  = "1000-2000 r--p 00000000 fe:00 12 /usr/lib/libc.so.6\n"
		first  = "10000-14000 rw-p 00000000 00:2a 260 /memory (deleted)\n"
		second = "14000-18000 rw-p 00004000 00:2a 260 /memory (deleted)\n"
		apart  = "24000-28000 rw-p 00004000 00:2a 260 /memory\n"
	)
	for maps, want := range map[string]int64{
		other + "10000-18000 rw-p 00000000 00:2a 260    /memory\n": 0x10000,
		first + second + other: 0x10000,
		first + apart:          0,
		first:                  0,
		"10000-18000 rw-s 00000000 00:2a 260 /memory\n": 0,
	} {
		if got, err := findMapping(strings.NewReader(maps), "/memory", 0x8000); got != want || (err != nil) != (want == 0) {
			t.Errorf("%sgot %#x, %v", maps, got, err)
		}
	}
}

// pageLog lists the pages written to it.
type pageLog []int64

func (l *pageLog) WriteAt(data []byte, offset int64) (int, error) {
	for at := 0; at < len(data); at += pageSize {
		*l = append(*l, (offset+int64(at))/pageSize)
	}
	return len(data), nil
}

func TestOnlyPagesThatChangedAreWrittenAgain(t *testing.T) {
	sums, err := loadSums(filepath.Join(t.TempDir(), "absent"), 8)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, 5*pageSize)
	for _, want := range []pageLog{{2, 3, 4, 5, 6}, nil, {2, 4, 5}, {6}} {
		var got pageLog
		for _, page := range want {
			data[(page-1)*pageSize-1]++
		}
		if err := sums.writeChanged(&got, data, 2*pageSize); err != nil || !slices.Equal(got, want) {
			t.Errorf("wrote the pages %v, want %v: %v", got, want, err)
		}
	}
}
