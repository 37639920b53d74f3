package kernel

import (
	"bytes"
	"compress/gzip"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

// Offsets in a bzImage, from the kernel's x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
	sectorSize      = 512
)

// extractELF writes the uncompressed kernel in the file at path to w.
func extractELF(ctx context.Context, path string, w io.Writer) error {
	image, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(image, []byte(elf.ELFMAG)) {
		_, err := w.Write(image)
		return err
	}
	if len(image) < headerEnd || !bytes.HasPrefix(image[headerMagicAt:], []byte("HdrS")) {
		return errors.New("it is neither an ELF file nor a bzImage")
	}
	start := (int(image[setupSectorsAt])+1)*sectorSize + int(binary.LittleEndian.Uint32(image[payloadOffsetAt:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLengthAt:]))
	const sizeTrailer = 4 // Part of a gzip stream, and appended to the others.
	if end > len(image) || end-start < sizeTrailer {
		return errors.New("the bzImage is cut short")
	}
	payload := image[start:end]
	stream := bytes.NewReader(payload[:len(payload)-sizeTrailer])

	switch {
	case bytes.HasPrefix(payload, []byte("\x28\xb5\x2f\xfd")):
		r, err := zstd.NewReader(stream)
		if err != nil {
			return err
		}
		defer r.Close()
		_, err = r.WriteTo(w)
		return err
	case bytes.HasPrefix(payload, []byte("\x1f\x8b")):
		r, err := gzip.NewReader(bytes.NewReader(payload))
		if err != nil {
			return err
		}
		_, err = io.Copy(w, r)
		return err
	case bytes.HasPrefix(payload, []byte("\xfd7zXZ")):
		// Kernels use the x86 branch filter, which Go's xz readers lack.
		xz := hostcmd.Command(ctx, "xz", "--decompress", "--stdout")
		xz.Stdin, xz.Stdout = stream, w
		if err := xz.Run(); err != nil {
			return fmt.Errorf("xz: %w", err)
		}
		return nil
	default:
		return errors.New("the bzImage is not compressed with zstd, gzip or xz: give its vmlinux")
	}
}

// checkBootable fails unless the ELF file at path has the PVH entry point,
// which is the one way in that both monitors know.
func checkBootable(path string) error {
	f, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if f.Machine != elf.EM_X86_64 {
		return fmt.Errorf("it is built for %s, not x86-64", f.Machine)
	}
	const pvhEntryNote = "\x12\x00\x00\x00Xen\x00" // XEN_ELFNOTE_PHYS32_ENTRY, then the note's owner.
	for _, segment := range f.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes, err := io.ReadAll(segment.Open())
		if err != nil {
			return err
		}
		if bytes.Contains(notes, []byte(pvhEntryNote)) {
			return nil
		}
	}
	return errors.New("it has no PVH entry point: build it with CONFIG_PVH=y")
}
