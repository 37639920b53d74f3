package guest

import (
	"encoding/json"
	"os"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// applyBootList puts in place what the root could only list. It passes over
// what fails: a sandbox that boots from its disk may have changed anything.
func applyBootList() {
	list, err := os.Open(wire.BootListPath)
	if err != nil {
		return
	}
	defer list.Close()
	entries := json.NewDecoder(list)
	for {
		var entry wire.BootEntry
		if entries.Decode(&entry) != nil {
			return
		}
		path := string(entry.Path)
		if entry.Dir && os.Mkdir(path, 0o700) == nil {
			_ = unix.Lchown(path, int(entry.UID), int(entry.GID))
			_ = unix.Chmod(path, uint32(entry.Perm))
		}
		if info, err := os.Lstat(path); err == nil && info.ModTime().Unix() == entry.ModTime {
			for name, value := range entry.Xattrs {
				_ = unix.Lsetxattr(path, name, value, unix.XATTR_CREATE)
			}
		}
	}
}
