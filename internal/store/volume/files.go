package volume

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxListEntries is the most that List returns.
const maxListEntries = 100_000

// The types of an Entry.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
)

// Files is what the API does with a [Volume], which may be on another node.
type Files interface {
	Stat(name string) (Entry, error)
	SetAccess(name string, a Access) (Entry, error)
	List(name string, depth int) ([]Entry, error)
	OpenFile(name string) (File, error)
	MakeDir(name string, a Access, parents bool) (Entry, error)
	Remove(name string) error
	WriteFile(name string, content io.Reader, a Access, replace bool) (Entry, error)
}

// File is open for reading.
type File struct {
	io.ReadSeekCloser `json:"-"`
	Size              int64
	Modified          time.Time
}

// Entry describes a file, a directory or a link.
type Entry struct {
	// Path starts with a slash, which stands for the top of the volume.
	Path string
	Type string
	Size int64
	// Mode is the permission bits.
	Mode, UID, GID              uint32
	Accessed, Modified, Changed time.Time
	// Target is set for a link.
	Target string
}

// Access is the owner and permissions of a file. A nil field leaves what the
// file has, or for a new one takes the default.
type Access struct {
	Mode, UID, GID *uint32
}

func (a Access) over(attr volumewire.Attr) volumewire.Attr {
	attr.Mode = fileType(attr) | permissions(fileType(attr), *cmp.Or(a.Mode, &attr.Mode))
	attr.UID, attr.GID = *cmp.Or(a.UID, &attr.UID), *cmp.Or(a.GID, &attr.GID)
	return attr
}

var (
	defaultFile      = volumewire.Attr{Mode: unix.S_IFREG | 0o644, UID: DefaultOwner, GID: DefaultOwner}
	defaultDirectory = volumewire.Attr{Mode: unix.S_IFDIR | 0o755, UID: DefaultOwner, GID: DefaultOwner}
)

func (p place) entry() (Entry, error) {
	attr, err := p.stat()
	entry := Entry{
		Path: path.Join("/", p.path), Type: TypeFile, Size: attr.Size,
		Mode: attr.Mode &^ unix.S_IFMT, UID: attr.UID, GID: attr.GID,
		Accessed: moment(attr.Atime), Modified: moment(attr.Mtime), Changed: moment(attr.Ctime),
	}
	switch fileType(attr) {
	case unix.S_IFDIR:
		entry.Type = TypeDirectory
	case unix.S_IFLNK:
		entry.Type = TypeSymlink
		entry.Target, err = p.readlink()
	}
	return entry, err
}

func moment(t volumewire.Time) time.Time {
	return time.Unix(min(max(t.Sec, 0), lastSecond), int64(t.Nsec)).UTC()
}

// lastSecond ends the year 9999. A guest may set a later time, which JSON can't carry.
const lastSecond = 253402300799

// at runs fn, if not nil, on the place of name, and then describes what is there.
func (v *Volume) at(name string, fn func(place) error) (Entry, error) {
	p, err := v.locate(name)
	if err != nil {
		return Entry{}, explain(name, err)
	}
	defer p.close()
	if fn != nil {
		if err := fn(p); err != nil {
			return Entry{}, explain(name, err)
		}
	}
	entry, err := p.entry()
	return entry, explain(name, err)
}

// Stat describes name, without following it if it is a link.
func (v *Volume) Stat(name string) (Entry, error) { return v.at(name, nil) }

// SetAccess changes the owner and permissions of name.
func (v *Volume) SetAccess(name string, a Access) (Entry, error) {
	return v.at(name, func(p place) error {
		return v.change(p, 0, volumewire.Change{Mode: a.Mode, UID: a.UID, GID: a.GID})
	})
}

// List describes what is in the directory name, down to depth levels, ordered by path.
func (v *Volume) List(name string, depth int) ([]Entry, error) {
	entries := []Entry{}
	var walk func(place, int) error
	walk = func(dir place, depth int) error {
		return dir.each(func(child place) error {
			if child.path == volumewire.KeptDir {
				return nil
			}
			if len(entries) == maxListEntries {
				return sandbox.Errorf(sandbox.CodeTooLarge, "%q holds more than %d entries", name, maxListEntries).
					WithHint("List it with a smaller depth, or from a sandbox.")
			}
			entry, err := child.entry()
			if err != nil {
				return err
			}
			if entries = append(entries, entry); entry.Type == TypeDirectory && depth > 1 {
				return walk(child, depth-1)
			}
			return nil
		})
	}
	if _, err := v.at(name, func(p place) error { return walk(p, depth) }); err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

// OpenFile opens the file name for reading. It follows links that stay inside the volume.
func (v *Volume) OpenFile(name string) (File, error) {
	clean, err := cleanPath(name)
	if err != nil {
		return File{}, explain(name, err)
	}
	f, err := v.root.Open(clean)
	if err != nil {
		return File{}, explain(name, err)
	}
	attr, err := statAt(f, "")
	if err != nil || fileType(attr) != unix.S_IFREG {
		f.Close()
		return File{}, explain(name, cmp.Or[error](err, unix.EISDIR))
	}
	return File{f, attr.Size, moment(attr.Mtime)}, nil
}

// MakeDir makes the directory name. With parents it makes the missing ones
// above it too, and accepts a directory that exists.
func (v *Volume) MakeDir(name string, a Access, parents bool) (Entry, error) {
	if parents {
		if err := v.makeParents(name, a); err != nil {
			return Entry{}, err
		}
	}
	return v.at(name, func(p place) error {
		err := v.make(p, a.over(defaultDirectory), "")
		if parents && errors.Is(err, unix.EEXIST) {
			if attr, _ := p.stat(); fileType(attr) == unix.S_IFDIR {
				return nil
			}
		}
		return err
	})
}

func (v *Volume) makeParents(name string, a Access) error {
	clean, err := cleanPath(name)
	if err != nil {
		return explain(name, err)
	}
	if _, err := v.root.Stat(path.Dir(clean)); !errors.Is(err, unix.ENOENT) {
		return explain(name, err)
	}
	_, err = v.MakeDir(path.Dir(clean), Access{UID: a.UID, GID: a.GID}, true)
	return err
}

// Remove deletes name and all that is below it.
func (v *Volume) Remove(name string) error {
	p, err := v.locate(name)
	if err == nil {
		defer p.close()
		err = v.remove(p, true)
	}
	return explain(name, err)
}

// WriteFile durably stores content as the file name, making missing parents.
// If it fails, what was there stays. Both count against the quota meanwhile.
func (v *Volume) WriteFile(name string, content io.Reader, a Access, replace bool) (Entry, error) {
	upload, err := v.newUpload()
	if err != nil {
		return Entry{}, explain(name, err)
	}
	defer upload.discard()
	if _, err := io.Copy(upload, content); err != nil {
		if upload.err == nil {
			return Entry{}, sandbox.Errorf(sandbox.CodeInvalid, "the content of %q broke off: %v", name, err)
		}
		return Entry{}, explain(name, err)
	}
	if err := v.makeParents(name, a); err != nil {
		return Entry{}, err
	}
	return v.at(name, func(p place) error { return upload.publish(p, a, replace) })
}

// upload is a file on its way into a volume.
type upload struct {
	volume *Volume
	file   *os.File
	size   int64
	// charged is what the file counts for until it is published.
	charged int64
	// err is the failure of a Write.
	err error
}

func (v *Volume) newUpload() (*upload, error) {
	file, err := os.CreateTemp(filepath.Join(v.dir, incomingDir), "")
	return &upload{volume: v, file: file}, err
}

func (u *upload) reserve(size int64) error {
	return u.volume.locked(func() error {
		err := u.volume.charge(fileCost(size) - u.charged)
		if err == nil {
			u.charged = fileCost(size)
		}
		return err
	})
}

func (u *upload) Write(data []byte) (n int, err error) {
	u.err = cmp.Or(u.reserve(u.size+int64(len(data))), u.volume.takeRoom(int64(len(data))))
	if u.err != nil {
		return 0, u.err
	}
	n, u.err = u.file.Write(data)
	u.size += int64(n)
	return n, u.err
}

func (u *upload) publish(p place, a Access, replace bool) error {
	attr := defaultFile
	if old, err := p.stat(); err == nil && fileType(old) == unix.S_IFREG {
		attr = old
	}
	attr = a.over(attr)
	err := errors.Join(u.reserve(u.size), u.file.Chown(int(attr.UID), int(attr.GID)), u.file.Chmod(os.FileMode(attr.Mode).Perm()), u.file.Sync())
	if err != nil {
		return err
	}
	err = u.volume.locked(func() error {
		old, err := p.stat()
		replaces := err == nil
		switch {
		case replaces && fileType(old) == unix.S_IFDIR:
			return unix.EISDIR
		case replaces && !replace:
			return unix.EEXIST
		}
		if err := unix.Renameat(unix.AT_FDCWD, u.file.Name(), p.fd(), p.name); err != nil {
			return err
		}
		u.charged = 0
		if replaces {
			u.volume.used -= cost(old)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.dir.Sync()
}

// discard closes the upload, and deletes it unless it was published.
func (u *upload) discard() {
	u.file.Close()
	_ = os.Remove(u.file.Name())
	_ = u.volume.locked(func() error { return u.volume.charge(-u.charged) })
}

// explain turns a failure at name into one that a user may see, if it is theirs.
func explain(name string, err error) error {
	if _, ok := errors.AsType[*sandbox.Error](err); ok || err == nil {
		return err
	}
	switch errno := errnoOf(err); errno {
	case unix.ENOENT:
		return sandbox.Errorf(sandbox.CodeFileNotFound, "%q does not exist in the volume", name)
	case unix.EEXIST:
		return sandbox.Errorf(sandbox.CodeAlreadyExists, "%q exists already in the volume", name)
	case unix.EXDEV:
		return sandbox.Errorf(sandbox.CodeInvalid, "%q leads outside the volume", name)
	case unix.EBUSY:
		return sandbox.Errorf(sandbox.CodeInvalid, "the top directory of a volume can't be removed").WithHint("Delete the volume instead.")
	case unix.ENOTEMPTY:
		return sandbox.Errorf(sandbox.CodeConflict, "files were added to %q while it was being removed", name).WithHint("Try again.")
	case unix.EDQUOT:
		return sandbox.Errorf(sandbox.CodeDiskFull, "the volume's quota has no room for %q", name).WithHint("Remove files, or raise the quota.")
	case unix.ENOSPC:
		return sandbox.Errorf(sandbox.CodeDiskFull, "the server's disk is full").WithHint("Ask the operator to free space in the data directory.")
	case unix.ESTALE:
		return sandbox.Errorf(sandbox.CodeVolumeNotFound, "the volume was deleted")
	case unix.EISDIR, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL:
		return sandbox.Errorf(sandbox.CodeInvalid, "%.256q: %v", name, errno)
	default:
		return err
	}
}
