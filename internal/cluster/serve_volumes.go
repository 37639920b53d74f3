package cluster

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// onVolume adapts a function of a volume that this node has or can take.
func onVolume[In, Out any](k *volume.Keeper, do func(*volume.Volume, In) (Out, error)) func(context.Context, withID[In]) (Out, error) {
	return func(ctx context.Context, in withID[In]) (out Out, err error) {
		err = k.Use(ctx, in.ID, func(_ context.Context, v *volume.Volume) error {
			out, err = do(v, in.With)
			return err
		})
		return out, err
	}
}

func (m *Member) serveVolumes(routes peer.Routes) {
	k := m.Volumes
	createVolume.Handle(routes, func(_ context.Context, id string) (none, error) { return none{}, k.Create(id) })
	restoreVolume.Handle(routes, func(ctx context.Context, in withID[sandbox.VolumeSnapshot]) (none, error) {
		return none{}, k.CreateFrom(ctx, in.ID, in.With)
	})
	snapshotVolume.Handle(routes, func(ctx context.Context, in withID[none]) (sandbox.VolumeSnapshot, error) {
		return k.Snapshot(ctx, in.ID, sandbox.SnapshotCheckpoint)
	})
	removeVolume.Handle(routes, func(ctx context.Context, id string) (none, error) { return none{}, k.Remove(ctx, id) })
	measureVolume.Handle(routes, onVolume(k, func(v *volume.Volume, _ none) (int64, error) {
		used, _ := v.Usage()
		return used, nil
	}))
	limitVolume.Handle(routes, onVolume(k, func(v *volume.Volume, quotaMiB int64) (none, error) {
		v.SetQuota(quotaMiB)
		return none{}, nil
	}))
	statFile.Handle(routes, onVolume(k, func(v *volume.Volume, req fileRequest) (volume.Entry, error) { return v.Stat(string(req.Name)) }))
	removeFile.Handle(routes, onVolume(k, func(v *volume.Volume, req fileRequest) (none, error) { return none{}, v.Remove(string(req.Name)) }))
	listFiles.Handle(routes, onVolume(k, func(v *volume.Volume, req fileRequest) ([]volume.Entry, error) {
		return v.List(string(req.Name), req.Depth)
	}))
	setFileAccess.Handle(routes, onVolume(k, func(v *volume.Volume, req fileRequest) (volume.Entry, error) {
		return v.SetAccess(string(req.Name), req.Access)
	}))
	makeDirectory.Handle(routes, onVolume(k, func(v *volume.Volume, req fileRequest) (volume.Entry, error) {
		return v.MakeDir(string(req.Name), req.Access, req.Parents)
	}))
	writeFile.Handle(routes, func(ctx context.Context, in withID[fileRequest], content peer.Content) (entry volume.Entry, err error) {
		err = k.Use(ctx, in.ID, func(ctx context.Context, v *volume.Volume) error {
			defer context.AfterFunc(ctx, content.Interrupt)()
			entry, err = v.WriteFile(string(in.With.Name), content, in.With.Access, in.With.Replace)
			if err != nil && ctx.Err() != nil {
				return sandbox.ErrNotHere
			}
			return err
		})
		return entry, err
	})
	openFile := onVolume(k, func(v *volume.Volume, req fileRequest) (volume.File, error) { return v.OpenFile(string(req.Name)) })
	readFile.Handle(routes, func(ctx context.Context, in withID[fileRequest], accept peer.Accept[volume.File]) error {
		// An open file can be read to its end, also after its volume has left.
		file, err := openFile(ctx, in)
		if err != nil {
			return err
		}
		defer file.Close()
		conn, err := accept(ctx, file)
		if err != nil {
			return err
		}
		return sendFile(conn, file)
	})
}

// sendFile reads an offset from conn, and sends the file from there.
func sendFile(conn io.ReadWriter, file volume.File) error {
	var offset int64
	if err := binary.Read(conn, binary.BigEndian, &offset); err != nil {
		return err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(conn, file, file.Size-offset)
	return err
}

func (m *Member) serveMount(ctx context.Context, in withID[bool], accept peer.Accept[none]) error {
	return m.Volumes.Use(ctx, in.ID, func(ctx context.Context, v *volume.Volume) error {
		conn, err := accept(ctx, none{})
		if err != nil {
			return err
		}
		return v.Serve(conn, in.With)
	})
}

// VolumeServer is a [volume.Attacher] that finds a volume's node anew for each connection.
func (m *Member) VolumeServer(ctx context.Context, id string) (volume.Server, error) {
	if _, err := m.config.Catalog.VolumeByID(ctx, id); err != nil {
		return nil, err
	}
	return func(ctx context.Context, conn io.ReadWriteCloser, readOnly bool) error {
		guest := relay.GuardStream(conn, m.Permit)
		err := m.Volumes.Use(ctx, id, func(ctx context.Context, v *volume.Volume) error {
			defer context.AfterFunc(ctx, func() { guest.Close() })()
			_ = v.Serve(guest, readOnly) // How the connection ended is the guest's doing.
			return nil
		})
		if errors.Is(err, sandbox.ErrNotHere) {
			err = m.mountElsewhere(ctx, id, guest, readOnly)
		}
		return err
	}, nil
}

func (m *Member) mountElsewhere(ctx context.Context, id string, guest io.ReadWriteCloser, readOnly bool) error {
	record, err := m.config.Catalog.VolumeByID(ctx, id)
	if err != nil {
		return err
	}
	if record.Node == "" {
		return sandbox.ErrNotHere
	}
	owner, err := m.findPeer(ctx, record.Node)
	if err != nil {
		return err
	}
	_, conn, err := mountVolume.Open(ctx, owner, withID[bool]{id, readOnly})
	if err != nil {
		return err
	}
	splice(guest, conn)
	return nil
}

// splice copies both ways until either ends, and closes both. A volume's protocol has no half-close.
func splice(a, b io.ReadWriteCloser) {
	forward := func(to, from io.ReadWriteCloser) {
		_, _ = io.Copy(to, from) // Each end learns of a failure from the close.
		to.Close()
		from.Close()
	}
	var other sync.WaitGroup
	other.Go(func() { forward(a, b) })
	forward(b, a)
	other.Wait()
}

// findPeer returns another node, which counts as alive for as long as ctx lasts. Its last
// known address serves while Kubernetes is away.
func (m *Member) findPeer(ctx context.Context, node string) (peer.Target, error) {
	var report Report
	lease, err := m.holder.read(ctx, node)
	if err == nil && json.Unmarshal([]byte(lease.Report), &report) == nil {
		m.addresses.Store(node, report.Address)
	}
	address, known := m.addresses.Load(node)
	if !known && err != nil {
		return peer.Target{}, err
	}
	if !known {
		return peer.Target{}, sandbox.ErrNotHere
	}
	return peer.Target{Client: m.config.Peers, Node: node, Address: address.(string), Alive: ctx}, nil
}
