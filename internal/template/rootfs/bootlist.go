package rootfs

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// RunDirs returns the image's directories below /run. Daemons expect them, so
// they are made again at every boot; the files there are not.
func RunDirs(tree *fstree.Tree) (dirs []wire.BootEntry) {
	if run := tree.Lookup("/run"); run != nil {
		for name, node := range run.Walk() {
			if node.Kind == fstree.Directory {
				dirs = append(dirs, wire.BootEntry{Path: []byte("/run/" + name), Dir: true, Perm: node.Perm, UID: node.UID, GID: node.GID})
			}
		}
	}
	return dirs
}

func filesWithXattrs(tree *fstree.Tree) (files []wire.BootEntry) {
	for name, node := range tree.Root.Walk() {
		if len(node.Xattrs) == 0 || node.Kind != fstree.Regular && node.Kind != fstree.Directory {
			continue
		}
		kept := map[string][]byte{}
		for key, value := range node.Xattrs {
			// The rest belong to the host that built the image: its labels, and its overlay's marks.
			if key == "security.capability" || strings.HasPrefix(key, "user.") && !strings.HasPrefix(key, "user.overlay.") {
				kept[key] = []byte(value)
			}
		}
		if len(kept) > 0 {
			files = append(files, wire.BootEntry{Path: []byte("/" + name), Xattrs: kept, ModTime: max(node.ModTime.Unix(), 0)})
		}
	}
	return files
}

func putBootList(tree *fstree.Tree, entries []wire.BootEntry) error {
	tree.Remove(wire.BootListPath)
	if len(entries) == 0 {
		return nil
	}
	var list bytes.Buffer
	for _, entry := range entries {
		if err := json.NewEncoder(&list).Encode(entry); err != nil {
			return err
		}
	}
	return tree.Put(wire.BootListPath, fstree.NewFile(0o400, list.Bytes()))
}
