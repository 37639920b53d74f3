//go:build e2e

// A volume's files belong to the guest's users, which takes root.

package volume

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var record = sandbox.Volume{ID: "v1", Name: "data", QuotaMiB: 1}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newVolume returns an empty volume, and the directory of its store.
func newVolume(t *testing.T) (*Volume, string) {
	dir := t.TempDir()
	store := must(NewStore(dir))
	t.Cleanup(store.Close)
	if err := store.Create(record.ID); err != nil {
		t.Fatal(err)
	}
	return must(store.Open(record)), dir
}

// ask makes a request as a guest would.
func ask(v *Volume, request volumewire.Request, data []byte) (volumewire.Response, []byte, unix.Errno) {
	var response volumewire.Response
	data, err := v.answer(request, data, false, &response)
	return response, data, errnoOf(err)
}

func makeRequest(path string, kind uint32, target string) volumewire.Request {
	return volumewire.Request{Op: volumewire.OpMake, Path: volumewire.Name(path), Attr: volumewire.Attr{Mode: kind | 0o6755}, Target: volumewire.Name(target)}
}

func want(t *testing.T, v *Volume, request volumewire.Request, errno unix.Errno) volumewire.Response {
	t.Helper()
	response, _, got := ask(v, request, nil)
	if got != errno {
		t.Fatalf("%s %.40s: got %v, want %v", request.Op, request.Path, got, errno)
	}
	return response
}

// Whatever a guest and the API do, links included, nothing outside the volume
// changes or is read, and the count of use is what a fresh count finds.
func TestRandomRequestsStayInsideAndAreCounted(t *testing.T) {
	v, dir := newVolume(t)
	outside := t.TempDir()
	secret := filepath.Join(outside, "a")
	if err := os.WriteFile(secret, []byte("SECRET"), 0o600); err != nil {
		t.Fatal(err)
	}
	before := must(os.Stat(secret))
	up := must(filepath.Rel(filepath.Join(dir, formatDir, record.ID, filesDir), outside))
	paths := rapid.SampledFrom([]string{"", "a", "b", "a/a", "b/a", "a/b/a", "..", "../a", outside, secret, up, up + "/a"})
	sizes := rapid.SampledFrom([]int64{-1, 0, 1, 4096, 4097, 600 << 10, 1 << 62})

	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			path, target, size := paths.Draw(t, "path"), paths.Draw(t, "target"), sizes.Draw(t, "size")
			request := makeRequest(path, rapid.SampledFrom([]uint32{unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFCHR}).Draw(t, "type"), target)
			request.Op = rapid.SampledFrom([]volumewire.Op{"make", "make", "write", "change", "rename", "remove", "read", "put", "get", "clear"}).Draw(t, "op")
			request.Offset, request.Size = size, 16
			var read []byte
			switch request.Op {
			case "put":
				_, _ = v.WriteFile(path, bytes.NewReader(make([]byte, size&0xfffff)), Access{}, true)
			case "clear":
				_ = v.Remove(path)
			case "get":
				if f, err := v.OpenFile(path); err == nil {
					read, _ = io.ReadAll(f)
					f.Close()
				}
			case "change":
				request.Change = volumewire.Change{Mode: new(uint32(0o4777)), UID: new(uint32(7)), Mtime: &volumewire.Time{Sec: 1}}
				if rapid.Bool().Draw(t, "truncate") {
					request.Change.Size = &size
				}
				fallthrough
			default:
				request.Keep = volumewire.Name(paths.Draw(t, "keep"))
				_, read, _ = ask(v, request, []byte("data"))
			}
			if bytes.Contains(read, []byte("SECRET")) {
				t.Fatalf("%s %s read a file outside the volume", request.Op, path)
			}
		}
		fresh := must(NewStore(dir))
		defer fresh.Close()
		counted, _ := must(fresh.Open(record)).Usage()
		if used, quota := v.Usage(); used != counted || used > quota {
			t.Fatalf("use is %d of %d, and a fresh count finds %d", used, quota, counted)
		}
	})

	after := must(os.Stat(secret))
	if after.Size() != before.Size() || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) || len(must(os.ReadDir(outside))) != 1 {
		t.Error("a file outside the volume was changed")
	}
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, _ error) error {
		if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice) != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return nil
	})
}

func TestFailedWriteLeavesTheOldFile(t *testing.T) {
	v, _ := newVolume(t)
	must(v.WriteFile("/deep/er/file", strings.NewReader("old"), Access{}, false))
	used, _ := v.Usage()
	for code, content := range map[sandbox.Code]io.Reader{
		sandbox.CodeDiskFull:      bytes.NewReader(make([]byte, 1<<20)),
		sandbox.CodeInvalid:       io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrUnexpectedEOF)),
		sandbox.CodeAlreadyExists: strings.NewReader("new"),
	} {
		if _, err := v.WriteFile("deep/er/file", content, Access{}, code != sandbox.CodeAlreadyExists); sandbox.CodeOf(err) != code {
			t.Errorf("got %v, want %s", err, code)
		}
	}
	f := must(v.OpenFile("deep/er/file"))
	defer f.Close()
	if now, _ := v.Usage(); string(must(io.ReadAll(f))) != "old" || now != used || len(must(os.ReadDir(filepath.Join(v.dir, incomingDir)))) != 0 {
		t.Error("a failed write left a trace")
	}
}

func TestReplacedFileIsStale(t *testing.T) {
	v, _ := newVolume(t)
	id := want(t, v, makeRequest("file", unix.S_IFREG, ""), 0).Attr.ID
	must(v.WriteFile("file", strings.NewReader("new"), Access{}, true))
	for _, op := range []volumewire.Op{volumewire.OpStat, volumewire.OpRead, volumewire.OpWrite, volumewire.OpChange, volumewire.OpSync} {
		want(t, v, volumewire.Request{Op: op, Path: "file", ID: id}, unix.ESTALE)
	}
}

func TestNeitherLinksNorRenamesPassTheDepthLimit(t *testing.T) {
	v, _ := newVolume(t)
	deepest := strings.Repeat("d/", maxDepth)
	must(v.MakeDir(deepest, Access{}, true))
	want(t, v, makeRequest(deepest+"d", unix.S_IFDIR, ""), unix.ENAMETOOLONG)
	want(t, v, makeRequest("short", unix.S_IFLNK, deepest), 0)
	want(t, v, makeRequest("short/d", unix.S_IFDIR, ""), unix.ENAMETOOLONG)
	must(v.MakeDir("other", Access{}, false))
	want(t, v, volumewire.Request{Op: volumewire.OpRename, Path: "d", Target: "other/d"}, unix.ENAMETOOLONG)
	want(t, v, volumewire.Request{Op: volumewire.OpRename, Path: "d/d", Target: "other/d"}, 0)
}

func TestListingComesInPages(t *testing.T) {
	v, _ := newVolume(t)
	const files = 1000
	for i := range files {
		name := strings.Repeat("\xff", 200) + string(rune('一'+i))
		if err := v.root.WriteFile(name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	seen, pages := map[volumewire.Name]bool{}, 0
	for request := (volumewire.Request{Op: volumewire.OpList}); ; pages++ {
		response := want(t, v, request, 0)
		if request.Offset = response.Next; len(response.Entries) == 0 {
			break
		}
		for _, entry := range response.Entries {
			seen[entry.Name] = true
		}
	}
	if len(seen) != files || pages < 2 {
		t.Errorf("got %d names in %d pages", len(seen), pages)
	}
}

func TestOnlyOldKeptFilesAreDropped(t *testing.T) {
	v, _ := newVolume(t)
	must(v.WriteFile(volumewire.KeptDir+"/file", strings.NewReader("x"), Access{}, false))
	if entries := must(v.List("/", 2)); len(entries) != 0 {
		t.Errorf("a listing shows %v", entries)
	}
	request := volumewire.Request{Op: volumewire.OpStat, Path: volumewire.KeptDir + "/file"}
	v.dropKept(time.Now().Add(-time.Minute))
	want(t, v, request, 0)
	v.dropKept(time.Now().Add(time.Minute))
	want(t, v, request, unix.ENOENT)
}

func TestServeEnforcesReadOnlyAndBoundsMessages(t *testing.T) {
	v, _ := newVolume(t)
	must(v.WriteFile("file", strings.NewReader("x"), Access{}, false))
	guest, host := net.Pipe()
	defer guest.Close()
	ended := make(chan error)
	go func() { ended <- v.Serve(host, true) }()

	for _, op := range []volumewire.Op{volumewire.OpWrite, volumewire.OpChange, volumewire.OpMake, volumewire.OpRename, volumewire.OpRemove} {
		var response volumewire.Response
		err := volumewire.Write(guest, volumewire.Request{Op: op, Path: "file", Target: "other"}, nil)
		_, readErr := volumewire.Read(guest, &response, volumewire.MaxResponse)
		if err := errors.Join(err, readErr); err != nil || unix.Errno(response.Errno) != unix.EROFS {
			t.Errorf("%s: got %v and errno %d", op, err, response.Errno)
		}
	}
	must(guest.Write([]byte{0, 0, 0, 2, 0xff, 0xff, 0xff, 0xff}))
	if err := <-ended; !strings.Contains(err.Error(), "too large") {
		t.Errorf("got %v", err)
	}
}
