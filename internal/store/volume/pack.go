package volume

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
	"github.com/brig-sandbox/brig/internal/lib/sparse"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// A volume's snapshot is an object of two files. Each file's content begins on a
// page of dataFile, so that the store finds the same chunks whatever lies before it.
const (
	// indexFile has packHeader, and then a packEntry on each line. A directory comes before what it holds.
	indexFile  = "index"
	dataFile   = "data"
	packFormat = 1
)

// clockSlack is more than a file's change time can lag behind the clock.
const clockSlack = time.Second

type packHeader struct {
	Version int `json:"version"`
}

type packEntry struct {
	// Path and Target need not be UTF-8.
	Path     []byte          `json:"path"`
	Target   []byte          `json:"target,omitempty"`
	Mode     uint32          `json:"mode"`
	UID      uint32          `json:"uid"`
	GID      uint32          `json:"gid"`
	Modified volumewire.Time `json:"modified"`
	// Offset and Size place a file's content in dataFile.
	Offset int64 `json:"offset,omitempty"`
	Size   int64 `json:"size,omitempty"`
}

// packer copies a volume's files.
type packer struct {
	ctx  context.Context
	data *sparse.Writer
	end  int64
	// settled is a time since which no copied file had changed.
	settled time.Time
	// copied has where each such file's content is, by its id.
	copied map[uint64]int64
}

// pack writes the volume as of one moment, which it returns, into an empty directory.
// Writers wait only while it lists the files, and copies those that have changed meanwhile.
func (v *Volume) pack(ctx context.Context, dir string) (at time.Time, used int64, err error) {
	data, err := os.Create(filepath.Join(dir, dataFile))
	if err != nil {
		return at, 0, err
	}
	defer data.Close()
	index, err := os.Create(filepath.Join(dir, indexFile))
	if err != nil {
		return at, 0, err
	}
	defer index.Close()
	top, err := v.locate(".")
	if err != nil {
		return at, 0, err
	}
	defer top.close()

	charge := func(bytes int64) error { return budget.ChargeDisk(ctx, bytes) }
	p := &packer{ctx: ctx, data: &sparse.Writer{File: data, Charge: charge}, settled: time.Now().Add(-clockSlack), copied: map[uint64]int64{}}
	if err := p.walk(top, p.copyAhead); err != nil {
		return at, 0, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	err = budget.FillFile(ctx, index, func(w io.Writer) error {
		lines := json.NewEncoder(w)
		if err := lines.Encode(packHeader{packFormat}); err != nil {
			return err
		}
		return p.walk(top, func(file place, attr volumewire.Attr) error {
			entry, err := p.describe(file, attr)
			if err != nil {
				return err
			}
			return lines.Encode(entry)
		})
	})
	return time.Now(), v.used, errors.Join(err, p.data.Finish(), data.Close(), index.Close())
}

func (p *packer) walk(at place, visit func(place, volumewire.Attr) error) error {
	attr, err := at.stat()
	if err = cmp.Or(p.ctx.Err(), err); err == nil {
		err = visit(at, attr)
	}
	if err != nil || fileType(attr) != unix.S_IFDIR {
		return err
	}
	err = at.each(func(child place) error { return p.walk(child, visit) })
	if replaced(err) {
		return nil
	}
	return err
}

// replaced reports whether err means that a file of another kind has taken a name since it was looked at.
func replaced(err error) bool {
	return errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ESTALE)
}

func (p *packer) isSettled(attr volumewire.Attr) bool { return moment(attr.Ctime).Before(p.settled) }

// copyAhead copies a file that is not being changed, while writers go on.
func (p *packer) copyAhead(file place, attr volumewire.Attr) error {
	if fileType(attr) != unix.S_IFREG || !p.isSettled(attr) {
		return nil
	}
	offset, err := p.copy(file, attr)
	if err == nil {
		p.copied[attr.ID] = offset
	} else if !replaced(err) {
		return err
	}
	return nil
}

// describe needs the volume's mu.
func (p *packer) describe(file place, attr volumewire.Attr) (entry packEntry, err error) {
	entry = packEntry{Path: []byte(file.path), Mode: attr.Mode, UID: attr.UID, GID: attr.GID, Modified: attr.Mtime}
	switch fileType(attr) {
	case unix.S_IFLNK:
		target, err := file.readlink()
		entry.Target = []byte(target)
		return entry, err
	case unix.S_IFREG:
		offset, copied := p.copied[attr.ID]
		if !copied || !p.isSettled(attr) {
			offset, err = p.copy(file, attr)
		}
		entry.Offset, entry.Size = offset, attr.Size
	}
	return entry, err
}

// copy appends a file's content to the data, and returns where it begins.
func (p *packer) copy(file place, attr volumewire.Attr) (offset int64, err error) {
	f, _, err := file.open(os.O_RDONLY, attr.ID)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	offset = p.end
	size, err := io.Copy(p.data, io.LimitReader(f, attr.Size))
	if err != nil {
		return 0, err
	}
	padding, err := p.data.Write(make([]byte, -size&(blockSize-1)))
	p.end += size + int64(padding)
	return offset, err
}

// unpack makes a volume's directory of files from what [Volume.pack] wrote, unsynced.
func unpack(ctx context.Context, from, files string) error {
	index, err := os.Open(filepath.Join(from, indexFile))
	if err != nil {
		return err
	}
	defer index.Close()
	data, err := os.Open(filepath.Join(from, dataFile))
	if err != nil {
		return err
	}
	defer data.Close()
	if err := os.Mkdir(files, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(files)
	if err != nil {
		return err
	}
	defer root.Close()

	var header packHeader
	lines := json.NewDecoder(index)
	if err := lines.Decode(&header); err != nil {
		return err
	}
	if header.Version != packFormat {
		return sandbox.Errorf(sandbox.CodeUnsupported, "the volume's snapshot has format %d, which a newer brig wrote", header.Version)
	}
	// Filling a directory changes its time, so each gets its attributes last.
	var dirs []packEntry
	for lines.More() {
		var entry packEntry
		if err := cmp.Or(ctx.Err(), lines.Decode(&entry)); err != nil {
			return err
		}
		if err := entry.create(ctx, root, data); err != nil {
			return err
		}
		if entry.Mode&unix.S_IFMT == unix.S_IFDIR {
			dirs = append(dirs, entry)
		} else if err := entry.setAttributes(root); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(dirs) {
		if err := dir.setAttributes(root); err != nil {
			return err
		}
	}
	return nil
}

func (e packEntry) create(ctx context.Context, root *os.Root, data *os.File) error {
	switch name := string(e.Path); {
	case name == ".":
		return nil
	case e.Mode&unix.S_IFMT == unix.S_IFDIR:
		return root.Mkdir(name, 0o700)
	case e.Mode&unix.S_IFMT == unix.S_IFLNK:
		return root.Symlink(string(e.Target), name)
	default:
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		out := &sparse.Writer{File: f, Charge: func(bytes int64) error { return budget.ChargeDisk(ctx, bytes) }}
		_, err = io.CopyN(out, io.NewSectionReader(data, e.Offset, e.Size), e.Size)
		return errors.Join(err, out.Finish(), f.Close())
	}
}

func (e packEntry) setAttributes(root *os.Root) error {
	dir, err := root.Open(path.Dir(string(e.Path)))
	if err != nil {
		return err
	}
	defer dir.Close()
	change := volumewire.Change{Mode: &e.Mode, UID: &e.UID, GID: &e.GID, Mtime: &e.Modified}
	return setAttributes(place{dir: dir, name: path.Base(string(e.Path))}, e.Mode&unix.S_IFMT, change)
}
