package layer

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"testing"

	"github.com/brig-sandbox/brig/internal/template/tartest"
)

func TestDiff(t *testing.T) {
	before := Listing{
		{Path: "/d", Mode: fs.ModeDir, Size: 40}, {Path: "/d/gone"}, {Path: "/d/same", Inode: 1, Links: 2}, {Path: "/d/touched"},
		{Path: "/vol", Mode: fs.ModeDir}, {Path: "/vol/hidden"}, {Path: "/volume"},
	}
	after := Listing{{Path: "/a"}, {Path: "/d", Mode: fs.ModeDir, Size: 4096}, {Path: "/d/same", Inode: 9, Links: 1}, {Path: "/d/touched", ChangeTime: 1}}
	var got string
	for _, change := range Diff(before.Without("/vol/"), after) {
		got += fmt.Sprintf("%s %s; ", change.Kind, change.Path)
	}
	if want := "added /a; deleted /d/gone; modified /d/touched; deleted /volume; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAGuestSendsOnlyWhatWasAsked(t *testing.T) {
	for names, ok := range map[[2]string]bool{{"a", "c"}: true, {"a", "a"}: false, {"a", ".wh.b"}: false, {"a", "../c"}: false} {
		packed := tartest.Tar(tartest.File(names[0], "1"), tartest.File(names[1], "2"))
		if err := copyPacked(tar.NewWriter(io.Discard), tar.NewReader(bytes.NewReader(packed)), []string{"/a", "/b", "/c"}, 1<<20); (err == nil) != ok {
			t.Errorf("%v: got %v", names, err)
		}
	}
}
