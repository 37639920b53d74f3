package layer

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// Export writes changes as an uncompressed OCI layer, with the contents that the sandbox has now.
// Holes are written as zeros, so it refuses files that add up to more than twice the sandbox's disk.
func Export(ctx context.Context, client *agent.Client, changes []Change, diskMiB int, w io.Writer) error {
	limit := 2 * int64(diskMiB) << 20
	if err := checkSize(changes, limit); err != nil {
		return err
	}
	out := tar.NewWriter(w)
	var present []string
	noLongerDir := map[string]bool{}
	for _, change := range changes {
		if change.Before.Mode.IsDir() && !change.After.Mode.IsDir() {
			noLongerDir[change.Path] = true
		}
	}
	for _, change := range changes {
		dir, base := path.Dir(change.Path), path.Base(change.Path)
		switch {
		case change.Kind != Deleted:
			present = append(present, change.Path)
		case noLongerDir[dir]:
		case fstree.WhiteoutPrefix+base == fstree.OpaqueMarker:
			return sandbox.Errorf(sandbox.CodeUnsupported, "a layer can't record that the template's %.200q was deleted", change.Path).
				WithHint("Make an empty file of that name.")
		default:
			whiteout := path.Join(dir, fstree.WhiteoutPrefix+base)[1:]
			if err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: whiteout, Format: tar.FormatPAX}); err != nil {
				return err
			}
		}
	}
	if len(present) > 0 {
		packed, err := client.Pack(ctx, present)
		if err != nil {
			return err
		}
		defer packed.Close()
		if err := copyPacked(out, tar.NewReader(packed), present, limit); err != nil {
			return err
		}
	}
	return out.Close()
}

// checkSize names the largest file, if all together pass limit.
func checkSize(changes []Change, limit int64) error {
	var largest Entry
	linked := map[uint64]bool{}
	left := limit
	for _, change := range changes {
		file := change.After
		if change.Kind == Deleted || !file.Mode.IsRegular() || file.Links > 1 && linked[file.Inode] {
			continue
		}
		if file.Links > 1 {
			linked[file.Inode] = true
		}
		if file.Size > largest.Size {
			largest = file
		}
		left = max(left-file.Size, -1)
	}
	if left < 0 {
		return tooLarge(largest.Path, largest.Size, limit)
	}
	return nil
}

func tooLarge(name string, size, limit int64) error {
	return sandbox.Errorf(sandbox.CodeTooLarge, "%.200q has %d MiB with its holes, and the changed files may have %d MiB in all: twice the sandbox's disk", name, size>>20, limit>>20).
		WithHint("Remove or truncate the sparse file. A checkpoint, or a pause that keeps memory, can hold it.")
}

// copyPacked passes on a guest's tar, which may hold only the paths asked for, in their order, and limit bytes.
func copyPacked(out *tar.Writer, packed *tar.Reader, asked []string, limit int64) error {
	left := limit
	buffer := make([]byte, 256<<10)
	for {
		header, err := packed.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		at := slices.Index(asked, "/"+strings.TrimSuffix(header.Name, "/"))
		if at < 0 {
			return sandbox.Errorf(sandbox.CodeInternal, "the sandbox sent %.200q, which was not asked for", header.Name)
		}
		asked = asked[at+1:]
		if left -= header.Size; left < 0 {
			return tooLarge("/"+header.Name, header.Size, limit)
		}
		header.Format = tar.FormatPAX
		fstree.MarkLiteral(header)
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, packed, buffer); err != nil {
			return err
		}
	}
}
