package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Keeper holds the volumes of one node, and takes their snapshots. In a cluster a volume passes
// between nodes through the snapshot store: one parks it, and the next to use it takes it.
type Keeper struct {
	Node    string
	Store   *Store
	Catalog *catalog.Catalog
	Objects *snapshot.Store
	// Shared is nil on a single host.
	Shared *filestore.Store

	// closed is set from ParkAll until Reopen.
	closed atomic.Bool
	// moving is held for a volume's id while it is parked, taken or first used.
	moving keyed.Mutex
	// packing is held for a team while a snapshot of its is taken.
	packing keyed.Mutex
	// held has a *holding for each volume that has been used, by id.
	held sync.Map
}

type holding struct {
	volume *Volume
	// ctx ends when the volume is about to leave.
	ctx    context.Context
	cancel context.CancelFunc
	users  sync.WaitGroup
}

// Use calls use with a volume of this node, or a parked one, and ends its context if the
// volume must leave. It fails with [sandbox.ErrNotHere] if another node has the volume.
func (k *Keeper) Use(ctx context.Context, id string, use func(context.Context, *Volume) error) error {
	h, err := k.enter(ctx, id)
	if err != nil {
		return err
	}
	defer h.users.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.ctx, cancel)()
	return use(ctx, h.volume)
}

func (k *Keeper) enter(ctx context.Context, id string) (*holding, error) {
	unlock, err := k.moving.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	found, ok := k.held.Load(id)
	if !ok {
		h := &holding{}
		if h.volume, err = k.open(ctx, id); err != nil {
			return nil, err
		}
		h.ctx, h.cancel = context.WithCancel(context.WithoutCancel(ctx))
		k.held.Store(id, h)
		found = h
	}
	h := found.(*holding)
	h.users.Add(1)
	return h, nil
}

func (k *Keeper) open(ctx context.Context, id string) (*Volume, error) {
	record, err := k.Catalog.VolumeByID(ctx, id)
	if err == nil && record.Object != "" && !k.closed.Load() {
		record, err = k.take(context.WithoutCancel(ctx), record)
	}
	if err != nil {
		return nil, err
	}
	if record.Node != k.Node {
		return nil, sandbox.ErrNotHere
	}
	return k.Store.Open(record)
}

// take fetches a parked volume. Of the nodes that try at once, one gets it.
func (k *Keeper) take(ctx context.Context, parked sandbox.Volume) (record sandbox.Volume, err error) {
	if err = k.Store.Remove(parked.ID); err == nil && parked.FromSnapshot {
		err = k.restore(k.Store.Disk.For(ctx, parked.Team, budget.Rescue), parked.ID, parked.Object, parked.UsedBytes)
	} else if err == nil {
		err = k.Shared.Get(ctx, parked.Object, filepath.Join(k.Store.dir, parked.ID), fs.ModeDir)
	}
	if err == nil {
		record, err = k.Catalog.UpdateVolume(ctx, parked, func(v *sandbox.Volume) error {
			if v.Object != parked.Object {
				return sandbox.ErrNotHere
			}
			v.Node, v.Object, v.FromSnapshot = k.Node, "", false
			return nil
		})
	}
	if err != nil {
		return record, errors.Join(err, k.Store.Remove(parked.ID))
	}
	return record, nil
}

// Create makes an empty volume, unless the node is giving its volumes up.
func (k *Keeper) Create(id string) error {
	if k.closed.Load() {
		return sandbox.ErrNotHere
	}
	return k.Store.Create(id)
}

// Remove deletes the files of a volume that has no record any more.
func (k *Keeper) Remove(ctx context.Context, id string) error {
	return k.alone(ctx, id, func() error { return k.Store.Remove(id) })
}

// alone ends every use of a volume, and keeps new ones waiting while do runs.
func (k *Keeper) alone(ctx context.Context, id string, do func() error) error {
	unlock, err := k.moving.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if found, ok := k.held.LoadAndDelete(id); ok {
		found.(*holding).cancel()
		found.(*holding).users.Wait()
	}
	return do()
}

// ParkAll moves every volume to the snapshot store, and takes none until Reopen.
func (k *Keeper) ParkAll(ctx context.Context) error {
	k.closed.Store(true)
	for {
		ids, err := k.Catalog.VolumesOnNode(ctx, k.Node)
		for _, taking := range k.moving.Held() {
			ids[taking] = true
		}
		if err != nil || len(ids) == 0 {
			return err
		}
		for id := range ids {
			err := k.alone(ctx, id, func() error { return k.park(ctx, id) })
			if err != nil && sandbox.CodeOf(err) != sandbox.CodeVolumeNotFound {
				return fmt.Errorf("volume %s: %w", id, err)
			}
		}
	}
}

func (k *Keeper) park(ctx context.Context, id string) error {
	record, err := k.Catalog.VolumeByID(ctx, id)
	if err != nil || record.Node != k.Node {
		return err
	}
	if err := k.Store.Park(ctx, record, k.Catalog, k.Shared); err != nil {
		return err
	}
	return k.Store.Remove(id)
}

// Reopen undoes ParkAll's refusal.
func (k *Keeper) Reopen() { k.closed.Store(false) }

// Park copies a volume that nothing is using to a cluster's store, and records that no node has it.
func (s *Store) Park(ctx context.Context, record sandbox.Volume, records *catalog.Catalog, shared *filestore.Store) error {
	volume, err := s.Open(record)
	if err != nil {
		return err
	}
	used, _ := volume.Usage()
	return shared.Put(ctx, volume.dir, func(object string) error {
		_, err := records.UpdateVolume(ctx, record, func(v *sandbox.Volume) error {
			if v.Rewinds != record.Rewinds {
				return sandbox.ErrNotHere
			}
			v.Node, v.Object, v.UsedBytes = "", object, used
			return nil
		})
		return err
	})
}
