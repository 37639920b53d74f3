package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// usageTimeout keeps a node that is away from holding up a list of volumes.
const usageTimeout = 2 * time.Second

// Volumes is the [control.Volumes] of a cluster.
type Volumes struct{ Router *Router }

// onVolumeNode calls a volume's node or, if it is parked, one that will take it.
func (r *Router) onVolumeNode(ctx context.Context, id string, call func(peer.Target) error) error {
	return r.retry(ctx, func() error {
		to, err := r.volumeNode(ctx, id)
		if err != nil {
			return err
		}
		return call(to)
	})
}

func (r *Router) volumeNode(ctx context.Context, id string) (peer.Target, error) {
	v, err := r.catalog.VolumeByID(ctx, id)
	if err != nil {
		return peer.Target{}, err
	}
	if v.Node != "" {
		return r.target(v.Node)
	}
	to, err := r.Place(Demand{})
	if err != nil {
		// A drain parked the volume, and no node takes work yet.
		return to, errors.Join(err, peer.ErrDraining)
	}
	return to, nil
}

func callVolumeNode[In, Out any](ctx context.Context, r *Router, call peer.Call[withID[In], Out], id string, in In) (out Out, err error) {
	err = r.onVolumeNode(ctx, id, func(to peer.Target) error {
		out, err = call.Do(ctx, to, withID[In]{id, in})
		return err
	})
	return out, err
}

// Create implements [control.Volumes].
func (s Volumes) Create(ctx context.Context, id string) (node string, err error) {
	err = s.Router.onAny(ctx, Demand{}, func(to peer.Target) error {
		node = to.Node
		_, err := createVolume.Do(ctx, to, id)
		return err
	})
	return node, err
}

// CreateFrom implements [control.Volumes].
func (s Volumes) CreateFrom(ctx context.Context, id string, snap sandbox.VolumeSnapshot) (node string, err error) {
	err = s.Router.onAny(ctx, Demand{}, func(to peer.Target) error {
		node = to.Node
		_, err := restoreVolume.Do(ctx, to, withID[sandbox.VolumeSnapshot]{id, snap})
		return err
	})
	return node, err
}

// Snapshot implements [control.Volumes].
func (s Volumes) Snapshot(ctx context.Context, v sandbox.Volume) (sandbox.VolumeSnapshot, error) {
	return callVolumeNode(ctx, s.Router, snapshotVolume, v.ID, none{})
}

// Usage gives the figure in the record while no node can be asked.
func (s Volumes) Usage(ctx context.Context, v sandbox.Volume) (int64, error) {
	to, err := s.Router.target(v.Node)
	if err != nil {
		return v.UsedBytes, nil
	}
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	used, err := measureVolume.Do(ctx, to, withID[none]{ID: v.ID})
	if sandbox.CodeOf(err) == sandbox.CodeUnavailable || errors.Is(err, context.DeadlineExceeded) {
		return v.UsedBytes, nil
	}
	return used, err
}

// SetQuota leaves a parked volume where it is: the node that takes it reads the record.
func (s Volumes) SetQuota(ctx context.Context, v sandbox.Volume) (err error) {
	if v.Node != "" {
		_, err = callVolumeNode(ctx, s.Router, limitVolume, v.ID, v.QuotaMiB)
	}
	return err
}

// Remove leaves the files on a node that is away to its next start.
func (s Volumes) Remove(ctx context.Context, v sandbox.Volume) error {
	to, err := s.Router.target(v.Node)
	if err == nil {
		_, err = removeVolume.Do(ctx, to, v.ID)
	}
	if errors.Is(err, sandbox.ErrNotHere) {
		return nil
	}
	return err
}

// Open implements [control.Volumes].
func (s Volumes) Open(ctx context.Context, v sandbox.Volume) (volume.Files, error) {
	return remoteFiles{ctx, s.Router, v.ID}, nil
}

// remoteFiles is the [volume.Files] of one request.
type remoteFiles struct {
	ctx    context.Context
	router *Router
	id     string
}

func (f remoteFiles) Stat(name string) (volume.Entry, error) {
	return callVolumeNode(f.ctx, f.router, statFile, f.id, fileRequest{Name: []byte(name)})
}

func (f remoteFiles) SetAccess(name string, a volume.Access) (volume.Entry, error) {
	return callVolumeNode(f.ctx, f.router, setFileAccess, f.id, fileRequest{Name: []byte(name), Access: a})
}

func (f remoteFiles) List(name string, depth int) ([]volume.Entry, error) {
	return callVolumeNode(f.ctx, f.router, listFiles, f.id, fileRequest{Name: []byte(name), Depth: depth})
}

func (f remoteFiles) MakeDir(name string, a volume.Access, parents bool) (volume.Entry, error) {
	return callVolumeNode(f.ctx, f.router, makeDirectory, f.id, fileRequest{Name: []byte(name), Access: a, Parents: parents})
}

func (f remoteFiles) Remove(name string) error {
	_, err := callVolumeNode(f.ctx, f.router, removeFile, f.id, fileRequest{Name: []byte(name)})
	return err
}

func (f remoteFiles) WriteFile(name string, content io.Reader, a volume.Access, replace bool) (entry volume.Entry, err error) {
	err = f.router.onVolumeNode(f.ctx, f.id, func(to peer.Target) error {
		entry, err = writeFile.Do(f.ctx, to, withID[fileRequest]{f.id, fileRequest{Name: []byte(name), Access: a, Replace: replace}}, content)
		return err
	})
	return entry, err
}

func (f remoteFiles) OpenFile(name string) (volume.File, error) {
	r := &remoteFile{open: func() (file volume.File, conn net.Conn, err error) {
		err = f.router.onVolumeNode(f.ctx, f.id, func(to peer.Target) error {
			file, conn, err = readFile.Open(f.ctx, to, withID[fileRequest]{f.id, fileRequest{Name: []byte(name)}})
			return err
		})
		return file, conn, err
	}}
	var err error
	r.opened, r.conn, err = r.open()
	return volume.File{ReadSeekCloser: r, Size: r.opened.Size, Modified: r.opened.Modified}, err
}

// remoteFile reads from one offset to the end for each connection.
type remoteFile struct {
	open   func() (volume.File, net.Conn, error)
	opened volume.File
	conn   net.Conn
	// requested is set once conn has been given its offset, and next is then where it has got to.
	requested    bool
	offset, next int64
}

func (r *remoteFile) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		offset += r.opened.Size
	}
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	r.offset = offset
	return offset, nil
}

func (r *remoteFile) Read(p []byte) (int, error) {
	if r.offset >= r.opened.Size {
		return 0, io.EOF
	}
	if !r.requested || r.next != r.offset {
		if err := r.requestContent(); err != nil {
			return 0, err
		}
	}
	n, err := r.conn.Read(p)
	r.offset += int64(n)
	r.next = r.offset
	if errors.Is(err, io.EOF) && r.offset < r.opened.Size {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// requestContent asks for the file from r.offset, on a new connection if the last has been used.
func (r *remoteFile) requestContent() error {
	if r.requested {
		file, conn, err := r.open()
		if err != nil {
			return err
		}
		if file.Size != r.opened.Size || !file.Modified.Equal(r.opened.Modified) {
			return errors.Join(errors.New("the file changed between two parts of one read"), conn.Close())
		}
		r.conn.Close()
		r.conn = conn
	}
	r.requested = true
	return binary.Write(r.conn, binary.BigEndian, r.offset)
}

func (r *remoteFile) Close() error { return r.conn.Close() }
