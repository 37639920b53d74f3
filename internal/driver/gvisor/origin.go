package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// origin is what a machine starts from. Its files are open, so their directory may go.
type origin struct {
	stamp sandbox.Stamp
	// tree has treeFiles, and then the pages. disk is nil unless those are empty.
	memory, tree []*os.File
	disk         *os.File
}

func (o *origin) close() { closeAll(slices.Concat(o.memory, o.tree, []*os.File{o.disk})) }

// loadBytes is about how much heap a sentry needs to decode the origin.
func (o *origin) loadBytes() (bytes int64) {
	const expansion = 8
	for _, f := range slices.Concat(o.memory, o.tree) {
		if info, err := f.Stat(); err == nil && !strings.HasSuffix(f.Name(), ".pages") {
			bytes += expansion * info.Size()
		}
	}
	return bytes
}

func (d *Driver) openOrigin(spec driver.Spec) (*origin, error) {
	from := &origin{stamp: d.stamp}
	if spec.From == "" {
		return from, nil
	}
	unusable := driver.ErrIncompatible
	if spec.Cold {
		unusable = driver.ErrNoDisk
	}
	record, err := os.ReadFile(filepath.Join(spec.From, manifestFile))
	if _, missing := os.Stat(spec.From); missing == nil && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: it is not a whole gVisor snapshot", unusable)
	}
	var taken manifest
	if err == nil {
		err = json.Unmarshal(record, &taken)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("read a snapshot: %w", err)
	case taken.Stamp.Runtime != Name || taken.Stamp.Format < packedFormat || taken.Stamp.Format > snapshotFormat:
		return nil, fmt.Errorf("%w: it has format %d of %q", unusable, taken.Stamp.Format, taken.Stamp.Runtime)
	case taken.Root != spec.Root.Digest:
		return nil, fmt.Errorf("%w: it belongs with the root %s", unusable, taken.Root)
	}
	if !spec.Cold {
		if err := d.checkMemory(taken, spec.Resources); err != nil {
			return nil, fmt.Errorf("%w: %w", unusable, err)
		}
		from.stamp = taken.Stamp
		if from.memory, err = openAll(spec.From, memoryFiles, os.O_RDONLY); err != nil {
			return nil, err
		}
	}
	if err := from.openFiles(spec, taken.Stamp.Format); err != nil {
		from.close()
		return nil, err
	}
	return from, nil
}

// openFiles opens the writable layer of a snapshot.
func (o *origin) openFiles(spec driver.Spec, format int) (err error) {
	for _, name := range append(slices.Clone(treeFiles), pagesFile) {
		var f *os.File
		// The kernel's state has the tree too, and a sentry would keep this copy in its heap.
		if format > packedFormat && (name == pagesFile || name == treeFile && !spec.Cold) {
			f, err = memoryFile(name)
		} else {
			f, err = os.Open(filepath.Join(spec.From, name))
		}
		if err != nil {
			return err
		}
		o.tree = append(o.tree, f)
	}
	if format > packedFormat {
		o.disk, err = os.Open(filepath.Join(spec.From, diskFile))
	}
	return err
}

// checkMemory says why a snapshot's memory can't run here at the given size, if it can't.
func (d *Driver) checkMemory(taken manifest, size sandbox.Resources) error {
	if taken.Stamp.CPU != d.stamp.CPU {
		return fmt.Errorf("it was taken on the CPU %s, and this is %s", taken.Stamp.CPU, d.stamp.CPU)
	}
	if taken.Resources != size {
		return fmt.Errorf("it was taken at the size %+v", taken.Resources)
	}
	if _, err := os.Stat(d.buildDir(taken.Stamp.Build)); err != nil || !validID.MatchString(taken.Stamp.Build) {
		return fmt.Errorf("this host lacks its build of gVisor, %q", taken.Stamp.Build)
	}
	return nil
}
