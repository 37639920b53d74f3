package volume

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
)

const (
	// listBuffer is how many bytes of directory entries make one page.
	listBuffer = 64 << 10
	// keptFor is how long a removed file outlives its last change, for a
	// sandbox that has it open and may never close it.
	keptFor = 24 * time.Hour
)

// Serve answers a guest's requests on conn until it fails or breaks the
// protocol. The guest is hostile: it has one request in progress at a time,
// of bounded size, and holds nothing on the host between two.
func (v *Volume) Serve(conn io.ReadWriter, readOnly bool) error {
	v.dropKept(time.Now().Add(-keptFor))
	in := bufio.NewReader(conn)
	for {
		var request volumewire.Request
		data, err := volumewire.Read(in, &request, volumewire.MaxRequest)
		if err != nil {
			return err
		}
		var response volumewire.Response
		if data, err = v.answer(request, data, readOnly, &response); err != nil {
			response, data = volumewire.Response{Errno: uint32(errnoOf(err))}, nil
		}
		if err := volumewire.Write(conn, response, data); err != nil {
			return err
		}
	}
}

// dropKept deletes the removed files that have not changed since a given time.
func (v *Volume) dropKept(before time.Time) {
	kept, err := v.locate(volumewire.KeptDir)
	if err != nil {
		return
	}
	defer kept.close()
	_ = kept.each(func(file place) error {
		if attr, err := file.stat(); err == nil && attr.Ctime.Sec < before.Unix() {
			_ = v.remove(file, true)
		}
		return nil
	})
}

func (v *Volume) answer(request volumewire.Request, data []byte, readOnly bool, response *volumewire.Response) ([]byte, error) {
	p, err := v.locate(string(request.Path))
	if err != nil {
		return nil, err
	}
	defer p.close()

	switch request.Op {
	case volumewire.OpStat:
		if response.Attr, err = p.stat(); err == nil && request.ID != 0 && request.ID != response.Attr.ID {
			err = unix.ESTALE
		}
		return nil, err
	case volumewire.OpList:
		response.Entries, response.Next, err = p.list(request.Offset)
		return nil, err
	case volumewire.OpReadlink:
		target, err := p.readlink()
		return []byte(target), err
	case volumewire.OpRead:
		return p.read(request.ID, request.Offset, request.Size)
	case volumewire.OpUsage:
		response.Used, response.Quota = v.Usage()
		return nil, nil
	}
	if readOnly {
		return nil, unix.EROFS
	}
	if err = v.modify(p, request, data); err == nil && (request.Op == volumewire.OpMake || request.Op == volumewire.OpChange) {
		response.Attr, err = p.stat()
	}
	return nil, err
}

func (v *Volume) modify(p place, request volumewire.Request, data []byte) error {
	switch request.Op {
	case volumewire.OpWrite:
		return v.write(p, request.ID, request.Offset, data)
	case volumewire.OpSync:
		return p.sync(request.ID)
	case volumewire.OpChange:
		return v.change(p, request.ID, request.Change)
	case volumewire.OpMake:
		return v.make(p, request.Attr, string(request.Target))
	case volumewire.OpRemove:
		return v.remove(p, false)
	case volumewire.OpRename:
		to, err := v.locate(string(request.Target))
		if err != nil {
			return err
		}
		defer to.close()
		if request.Keep == "" {
			return v.rename(p, to, nil, request.NoReplace)
		}
		keep, err := v.locate(string(request.Keep))
		if err != nil {
			return err
		}
		defer keep.close()
		return v.rename(p, to, &keep, request.NoReplace)
	default:
		return unix.ENOSYS
	}
}

func (p place) read(id uint64, offset int64, size int) ([]byte, error) {
	if offset < 0 || size < 0 || size > volumewire.MaxData {
		return nil, unix.EINVAL
	}
	f, attr, err := p.open(os.O_RDONLY, id)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, min(int64(size), max(attr.Size-offset, 0)))
	n, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

func (p place) readlink() (string, error) {
	target := make([]byte, maxPathLen)
	n, err := unix.Readlinkat(p.fd(), p.name, target)
	return string(target[:max(n, 0)]), err
}

// list returns a page of the directory at p, and the cookie of the next. The
// cookies are the file system's own, which stay good while the directory changes.
func (p place) list(cookie int64) (entries []volumewire.Entry, next int64, err error) {
	dir, _, err := p.open(os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, 0, err
	}
	defer dir.Close()
	fd, buffer := int(dir.Fd()), make([]byte, listBuffer)
	if _, err := unix.Seek(fd, cookie, io.SeekStart); err != nil {
		return nil, 0, err
	}
	for len(entries) == 0 {
		n, err := unix.Getdents(fd, buffer)
		if n <= 0 {
			return nil, 0, err
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		for _, name := range names {
			if attr, err := statAt(dir, name); err == nil && path.Join(p.path, name) != volumewire.KeptDir {
				entries = append(entries, volumewire.Entry{Name: volumewire.Name(name), ID: attr.ID, Mode: attr.Mode})
			}
		}
	}
	next, err = unix.Seek(fd, 0, io.SeekCurrent)
	return entries, next, err
}
