package reflink

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func TestSparseCopyKeepsContentAndHoles(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		var files [2]*os.File
		for i, name := range []string{"from", "to"} {
			f, err := os.Create(filepath.Join(dir, name))
			must(err)
			defer f.Close()
			files[i] = f
		}
		want := make([]byte, rapid.SampledFrom([]int{0, 1, 4096, 1<<20 + 1}).Draw(t, "size"))
		must(files[0].Truncate(int64(len(want))))
		for range rapid.IntRange(0, min(len(want), 4)).Draw(t, "writes") {
			at := rapid.IntRange(0, len(want)-1).Draw(t, "offset")
			n := copy(want[at:], bytes.Repeat([]byte("data"), 1500))
			_, err := files[0].WriteAt(want[at:at+n], int64(at))
			must(err)
		}
		must(copySparse(files[1], files[0]))
		got, err := os.ReadFile(files[1].Name())
		must(err)
		info, err := files[1].Stat()
		must(err)
		if used := info.Sys().(*syscall.Stat_t).Blocks * 512; !bytes.Equal(got, want) || used > 512<<10 {
			t.Fatalf("the copy is equal: %t, and uses %d bytes", bytes.Equal(got, want), used)
		}
	})
}
