package kernel_test

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/erofs/go-erofs"
	"github.com/klauspost/compress/zstd"

	"github.com/brig-sandbox/brig/internal/driver/microvm/kernel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// vmlinux returns the least ELF file that has the given Xen note.
func vmlinux(noteType byte) []byte {
	var out bytes.Buffer
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	_ = binary.Write(&out, binary.LittleEndian, header)
	_ = binary.Write(&out, binary.LittleEndian, elf.Prog64{Type: uint32(elf.PT_NOTE), Off: 120, Filesz: 20})
	out.Write([]byte{4, 0, 0, 0, 4, 0, 0, 0, noteType, 0, 0, 0, 'X', 'e', 'n', 0, 0, 0, 0, 1})
	return out.Bytes()
}

func bzImage(payload []byte) []byte {
	image := make([]byte, 1024+16)
	image[0x1f1] = 1
	copy(image[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(image[0x248:], 16)
	binary.LittleEndian.PutUint32(image[0x24c:], uint32(len(payload)))
	return append(append(image, payload...), "the decompressor"...)
}

func prepare(t *testing.T, image []byte, modules string) (kernel.Kernel, error) {
	dir := t.TempDir()
	source := kernel.Source{Image: filepath.Join(dir, "image"), Modules: modules}
	must(t, os.WriteFile(source.Image, image, 0o600))
	assets := filepath.Join(dir, "assets")
	if err := kernel.Prepare(t.Context(), assets, source, io.Discard); err != nil {
		if left, _ := os.ReadDir(assets); len(left) > 0 {
			t.Errorf("a failure left %v", left)
		}
		return kernel.Kernel{}, err
	}
	return kernel.Find(assets, source)
}

func TestOperatorsImage(t *testing.T) {
	want := vmlinux(18)
	var gzipped bytes.Buffer
	zipper := gzip.NewWriter(&gzipped)
	_, err := zipper.Write(want)
	must(t, errors.Join(err, zipper.Close()))
	encoder, err := zstd.NewWriter(nil)
	must(t, err)

	for name, image := range map[string][]byte{
		"ELF":  want,
		"gzip": bzImage(gzipped.Bytes()),
		"zstd": bzImage(append(encoder.EncodeAll(want, nil), "size"...)),
	} {
		k, err := prepare(t, image, "")
		if got, _ := os.ReadFile(k.Image()); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for problem, image := range map[string][]byte{
		"neither an ELF file nor a bzImage": []byte("text"),
		"cut short":                         bzImage(gzipped.Bytes())[:1050],
		"give its vmlinux":                  bzImage([]byte("\x02\x21\x4c\x18 is lz4")),
		"CONFIG_PVH=y":                      vmlinux(1),
	} {
		if _, err := prepare(t, image, ""); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("got %v, want %q", err, problem)
		}
	}
}

func TestOperatorsModules(t *testing.T) {
	modules := t.TempDir()
	must(t, os.CopyFS(modules, fstest.MapFS{
		"modules.dep":     {Data: []byte("fs/erofs.ko: lib/crc.ko\nlib/crc.ko:\nnet/veth.ko:\n")},
		"modules.alias":   {},
		"modules.builtin": {Data: []byte("virtio_mmio.ko\nvirtio_blk.ko\next4.ko\noverlay.ko\n")},
		"fs/erofs.ko":     {Data: []byte("erofs")},
		"lib/crc.ko":      {Data: []byte("crc")},
		"net/veth.ko":     {Data: []byte("veth")},
	}))
	must(t, os.Symlink("/nowhere", filepath.Join(modules, "build")))
	if _, err := prepare(t, vmlinux(18), modules); err == nil || !strings.Contains(err.Error(), "no module virtio_net") {
		t.Errorf("a kernel with no network driver gave %v", err)
	}

	must(t, os.WriteFile(filepath.Join(modules, "modules.builtin"), []byte("virtio_mmio.ko virtio_blk.ko ext4.ko overlay.ko virtio_net.ko"), 0o600))
	k, err := prepare(t, vmlinux(18), modules)
	must(t, err)
	if again, err := prepare(t, vmlinux(18), modules); err != nil || again.Digest != k.Digest {
		t.Errorf("the same kernel has the digests %s and %s (%v)", k.Digest, again.Digest, err)
	}
	drive, err := os.ReadFile(k.Modules())
	must(t, err)
	files, err := erofs.Open(bytes.NewReader(drive))
	must(t, err)
	if veth, err := fs.ReadFile(files, "net/veth.ko"); string(veth) != "veth" {
		t.Errorf("the drive holds %q, %v", veth, err)
	}
	initramfs, err := k.Initramfs(k.Image())
	must(t, err)
	if !bytes.Contains(initramfs, []byte("early/00.crc.ko")) || !bytes.Contains(initramfs, []byte("early/01.erofs.ko")) || bytes.Contains(initramfs, []byte("veth")) {
		t.Errorf("the initramfs is %q", initramfs)
	}
}

func TestMissingKernelIsNotMistakenForOneToSetUp(t *testing.T) {
	if _, err := kernel.Find(t.TempDir(), kernel.Source{Image: "/no/such/kernel"}); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
