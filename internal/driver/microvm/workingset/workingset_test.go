package workingset

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const size = 64 * blockSize

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// mapMemory maps a file privately, of which the given blocks have data.
func mapMemory(t *testing.T, written ...int64) (*os.File, []byte) {
	f := must(os.Create(filepath.Join(t.TempDir(), "memory")))
	t.Cleanup(func() { f.Close() })
	for _, block := range written {
		must(f.WriteAt(slices.Repeat([]byte{1}, blockSize), block*blockSize))
	}
	must(0, f.Truncate(size))
	memory := must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE))
	t.Cleanup(func() { must(0, unix.Munmap(memory)) })
	return f, memory
}

func TestASetHasTheBlocksThatWereTouched(t *testing.T) {
	f, memory := mapMemory(t)
	want := Set{0, 7, 63}
	for _, block := range want {
		memory[(block+1)*blockSize-1] = 1
	}
	path := filepath.Join(t.TempDir(), "set")
	must(0, must(OfProcess(os.Getpid(), f.Name(), size)).Write(path))
	if got := must(Read(path)); !slices.Equal(got, want) {
		t.Errorf("the set is %v, want %v", got, want)
	}
	must(0, os.WriteFile(path, []byte(`{"version":2,"blocks":[1]}`), 0o600))
	if got, err := Read(path); err == nil {
		t.Errorf("a later version read as %v", got)
	}
}

func TestPrefetch(t *testing.T) {
	for name, c := range map[string]struct{ set, want Set }{
		"a set":  {Set{3, 40}, Set{3, 40}},
		"no set": {nil, Set{3, 20, 21, 40}},
	} {
		t.Run(name, func(t *testing.T) {
			f, memory := mapMemory(t, 3, 20, 21, 40)
			cached := func() (blocks Set) {
				for block := range int64(size / blockSize) {
					var resident byte
					page := memory[block*blockSize:]
					if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&page[0])), 1, uintptr(unsafe.Pointer(&resident))); errno != 0 {
						t.Fatal(errno)
					}
					if resident&1 != 0 {
						blocks = append(blocks, block)
					}
				}
				return blocks
			}
			must(0, f.Sync())
			must(0, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
			// A file system in memory keeps them.
			want := slices.Compact(slices.Sorted(slices.Values(append(cached(), c.want...))))
			c.set.Prefetch(t.Context(), f)
			for limit := time.Now().Add(time.Minute); !slices.Equal(cached(), want); time.Sleep(time.Millisecond) {
				if time.Now().After(limit) {
					t.Fatalf("the blocks %v are in memory, want %v", cached(), want)
				}
			}
		})
	}
}
