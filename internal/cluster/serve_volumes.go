package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// onVolume adapts a function of a volume that this node has or can take.
func onVolume[In, Out any](k *volume.Keeper, do func(*volume.Volume, In) (Out, error)) func(context.Context, about[In]) (Out, error) {
	return func(ctx context.Context, in about[In]) (out Out, err error) {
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
	removeVolume.Handle(routes, func(ctx context.Context, id string) (none, error) { return none{}, k.Remove(ctx, id) })
	measureVolume.Handle(routes, onVolume(k, func(v *volume.Volume, _ none) (int64, error) {
		used, _ := v.Usage()
		return used, nil
	}))
	limitVolume.Handle(routes, onVolume(k, func(v *volume.Volume, quotaMiB int64) (none, error) {
		v.SetQuota(quotaMiB)
		return none{}, nil
	}))
	statFile.Handle(routes, onVolume(k, func(v *volume.Volume, o fileOrder) (volume.Entry, error) { return v.Stat(string(o.Name)) }))
	removeFile.Handle(routes, onVolume(k, func(v *volume.Volume, o fileOrder) (none, error) { return none{}, v.Remove(string(o.Name)) }))
	listFiles.Handle(routes, onVolume(k, func(v *volume.Volume, o fileOrder) ([]volume.Entry, error) {
		return v.List(string(o.Name), o.Depth)
	}))
	setFileAccess.Handle(routes, onVolume(k, func(v *volume.Volume, o fileOrder) (volume.Entry, error) {
		return v.SetAccess(string(o.Name), o.Access)
	}))
	makeDirectory.Handle(routes, onVolume(k, func(v *volume.Volume, o fileOrder) (volume.Entry, error) {
		return v.MakeDir(string(o.Name), o.Access, o.Parents)
	}))
	writeFile.Handle(routes, func(ctx context.Context, in about[fileOrder], content peer.Content) (entry volume.Entry, err error) {
		err = k.Use(ctx, in.ID, func(ctx context.Context, v *volume.Volume) error {
			defer context.AfterFunc(ctx, content.Interrupt)()
			if entry, err = v.WriteFile(string(in.With.Name), content, in.With.Access, in.With.Replace); err != nil && ctx.Err() != nil {
				return sandbox.ErrNotHere
			}
			return err
		})
		return entry, err
	})
	readFile.Handle(routes, func(ctx context.Context, in about[fileOrder], accept peer.Accept[volume.File]) error {
		// An open file can be read to its end, also after its volume has left.
		file, err := onVolume(k, func(v *volume.Volume, o fileOrder) (volume.File, error) { return v.OpenFile(string(o.Name)) })(ctx, in)
		if err != nil {
			return err
		}
		defer file.Close()
		conn, err := accept(ctx, file)
		var offset int64
		if err == nil {
			err = binary.Read(conn, binary.BigEndian, &offset)
		}
		if err == nil {
			_, err = file.Seek(offset, io.SeekStart)
		}
		if err == nil {
			_, err = io.CopyN(conn, file, file.Size-offset)
		}
		return err
	})
}

func (m *Member) serveMount(ctx context.Context, in about[bool], accept peer.Accept[none]) error {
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
	_, err := m.config.Catalog.VolumeByID(ctx, id)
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
	}, err
}

func (m *Member) mountElsewhere(ctx context.Context, id string, guest io.ReadWriteCloser, readOnly bool) error {
	record, err := m.config.Catalog.VolumeByID(ctx, id)
	if err != nil || record.Node == "" {
		return cmp.Or(err, sandbox.ErrNotHere)
	}
	owner, err := m.find(ctx, record.Node)
	if err != nil {
		return err
	}
	_, conn, err := mountVolume.Open(ctx, owner, about[bool]{id, readOnly})
	if err == nil {
		splice(guest, conn)
	}
	return err
}

// find returns another node, which counts as alive for as long as ctx lasts. Its last
// known address serves while Kubernetes is away.
func (m *Member) find(ctx context.Context, node string) (peer.Target, error) {
	try, cancel := context.WithTimeout(ctx, m.tenure.interval())
	defer cancel()
	var report Report
	lease, err := m.config.Kube.Lease(try, node)
	if err == nil && json.Unmarshal([]byte(lease.Report), &report) == nil {
		m.addresses.Store(node, report.Address)
	}
	address, known := m.addresses.Load(node)
	if !known {
		return peer.Target{}, cmp.Or(err, sandbox.ErrNotHere)
	}
	return peer.Target{Client: m.config.Peers, Node: node, Address: address.(string), Alive: ctx}, nil
}
