package template

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/brig-sandbox/brig/internal/guest/layer"
)

func TestStoredListingIsWholeOrRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "listing")
	listing := layer.Listing{{Path: "/a", Mode: 0o644, Size: 3, ModTime: 4}, {Path: "/\xff", LinkTarget: "a", UID: 5}}
	if err := writeListing(path, listing); err != nil {
		t.Fatal(err)
	}
	if got, err := readListing(path); err != nil || !slices.Equal(got, listing) {
		t.Errorf("got %v, %v", got, err)
	}
	info, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(path, 0o600); err != nil {
		t.Fatal(err)
	}
	for size := info.Size() - 1; size >= 0; size-- {
		if err := os.Truncate(path, size); err != nil {
			t.Fatal(err)
		}
		if got, err := readListing(path); err == nil {
			t.Errorf("its first %d bytes gave %v", size, got)
		}
	}
}
