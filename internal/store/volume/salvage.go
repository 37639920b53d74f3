package volume

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// salvageDir, beside the store's directory, has the files of volumes that were rewound while this node was lost.
const salvageDir = "salvage"

func (k *Keeper) salvagePath() string { return filepath.Join(filepath.Dir(k.Store.dir), salvageDir) }

// DropTaken gives up the volumes that were rewound while the node was lost. Their files
// may hold acknowledged writes that no snapshot has, so they are set aside to be salvaged.
func (k *Keeper) DropTaken(ctx context.Context) error {
	own, err := k.Catalog.VolumesOnNode(ctx, k.Node)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(k.Store.dir)
	for _, entry := range entries {
		if id := entry.Name(); err == nil && !own[id] {
			err = k.alone(ctx, id, func() error { return k.setAsideIfTaken(ctx, id) })
		}
	}
	return err
}

func (k *Keeper) setAsideIfTaken(ctx context.Context, id string) error {
	record, err := k.Catalog.VolumeByID(ctx, id)
	if sandbox.CodeOf(err) == sandbox.CodeVolumeNotFound {
		return nil
	}
	if err != nil || record.Node == k.Node || record.Rewinds == 0 {
		return err
	}
	if err := os.MkdirAll(k.salvagePath(), 0o700); err != nil {
		return err
	}
	return k.Store.takeAway(id, func(dir string) error {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return durable.Rename(dir, filepath.Join(k.salvagePath(), id+"."+sandbox.NewID("")))
	})
}

// salvage makes a snapshot of each volume that was set aside, and then removes its files.
func (k *Keeper) salvage(ctx context.Context) error {
	entries, failures := os.ReadDir(k.salvagePath())
	if errors.Is(failures, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		dir := filepath.Join(k.salvagePath(), entry.Name())
		id, _, _ := strings.Cut(entry.Name(), ".")
		err := k.salvageOne(ctx, id, dir)
		if err == nil || sandbox.CodeOf(err) == sandbox.CodeVolumeNotFound {
			err = hostfs.RemoveAll(dir)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (k *Keeper) salvageOne(ctx context.Context, id, dir string) error {
	record, err := k.Catalog.VolumeByID(ctx, id)
	if err != nil {
		return err
	}
	v := &Volume{dir: dir}
	if err := v.locked(v.load); errors.Is(err, fs.ErrNotExist) {
		return nil // A crash came during its removal.
	} else if err != nil {
		return err
	}
	defer v.root.Close()
	_, err = k.store(ctx, v, record, sandbox.SnapshotSalvaged)
	return err
}
