package kernel

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver/microvm/guestboot"
)

// Initramfs returns an archive in which the program at agent is init.
func (k Kernel) Initramfs(agent string) ([]byte, error) {
	early, err := os.ReadFile(filepath.Join(k.dir, earlyFile))
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(agent)
	if err != nil {
		return nil, err
	}
	archive := cpio{Buffer: bytes.NewBuffer(early)} // The kernel unpacks one archive after another.
	archive.add(path.Dir(guestboot.Agent), unix.S_IFDIR|0o755, nil)
	archive.add(guestboot.Agent, unix.S_IFREG|0o755, program)
	archive.add(guestboot.Init, unix.S_IFLNK|0o777, []byte(guestboot.Agent))
	archive.add(guestboot.Modprobe, unix.S_IFLNK|0o777, []byte(guestboot.Agent))
	return archive.finish(), nil
}

// writeEarlyModules archives the modules that every boot needs. modules may be nil.
func writeEarlyModules(w io.Writer, modules fs.FS) error {
	archive := cpio{Buffer: new(bytes.Buffer)}
	archive.add(guestboot.EarlyModules, unix.S_IFDIR|0o755, nil)
	var added []string
	for _, name := range []string{"virtio_mmio", "virtio_blk", "erofs", "ext4", "overlay", "virtio_net"} {
		if modules == nil {
			break
		}
		files, err := guestboot.LoadOrder(modules, name)
		if err != nil {
			return fmt.Errorf("the guest kernel's modules: %w", err)
		}
		for _, file := range files {
			if slices.Contains(added, file) {
				continue
			}
			data, err := fs.ReadFile(modules, file)
			if err != nil {
				return err
			}
			archive.add(fmt.Sprintf("%s/%02d.%s", guestboot.EarlyModules, len(added), path.Base(file)), unix.S_IFREG|0o644, data)
			added = append(added, file)
		}
	}
	_, err := w.Write(archive.finish())
	return err
}

// cpio builds an archive in the "newc" format, with every file root's.
type cpio struct {
	*bytes.Buffer
	inode int
}

func (c *cpio) add(name string, mode uint32, data []byte) {
	name = strings.TrimPrefix(name, "/") + "\x00"
	c.inode++
	c.WriteString("070701")
	// inode, mode, uid, gid, links, mtime, size, four device numbers, name size, checksum
	for _, field := range []int{c.inode, int(mode), 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}

func (c *cpio) finish() []byte {
	c.add("TRAILER!!!", 0, nil)
	return c.Bytes()
}
