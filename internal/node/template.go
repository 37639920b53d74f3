package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// A template's snapshot is a cache. One unused for templateMinAge may go: after
// templateMaxAge, or while there are more than maxTemplateSnapshots.
const (
	templateMinAge       = 10 * time.Minute
	templateMaxAge       = 7 * 24 * time.Hour
	maxTemplateSnapshots = 32
	// templatesWhenShort replaces maxTemplateSnapshots while the disk is short.
	templatesWhenShort = 4
)

// shape is an image at one size. Each has its own snapshot and warm pool.
type shape struct {
	image     string
	resources sandbox.Resources
}

// templateCache keeps a snapshot of each shape, freshly booted, to restore new sandboxes from.
type templateCache struct {
	*base
	machines *machineRunner
	// preparing is keyed by the name of the snapshot.
	preparing keyed.Mutex
}

// Prepare boots an image and snapshots it, unless that has been done. It fails
// if the image's start command or ready check does.
func (n *Node) Prepare(ctx context.Context, image string, resources sandbox.Resources) error {
	_, err := n.templates.spec(ctx, shape{image, resources})
	return err
}

// spec returns how to restore s, taking its snapshot on first use.
func (t *templateCache) spec(ctx context.Context, s shape) (driver.Spec, error) {
	root, err := t.config.Images.Root(ctx, s.image)
	if err != nil {
		return driver.Spec{}, err
	}
	sum := sha256.Sum256(fmt.Appendln(nil, s, root.Digest, t.primary.info.Stamp))
	key := hex.EncodeToString(sum[:16])
	spec := driver.Spec{Root: root, Resources: s.resources, From: filepath.Join(t.primary.templatesDir(), key)}

	unlock, err := t.preparing.Lock(ctx, key)
	if err != nil {
		return spec, err
	}
	defer unlock()
	if err = os.Chtimes(spec.From, time.Time{}, time.Now()); errors.Is(err, fs.ErrNotExist) {
		err = t.prepare(ctx, s.image, spec)
	}
	return spec, err
}

// prepare publishes a snapshot of a freshly booted image at spec.From.
func (t *templateCache) prepare(ctx context.Context, digest string, spec driver.Spec) (err error) {
	ctx, end := telemetry.Phase(ctx, "prepare_template")
	defer end(&err)
	image, err := t.config.Images.Image(ctx, digest)
	if err != nil {
		return err
	}
	began := time.Now()
	m, err := t.machines.start(ctx, t.primary, driver.Spec{Root: spec.Root, Resources: spec.Resources})
	if err != nil {
		return err
	}
	defer t.machines.destroy(m)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	t.machines.guard.watch(m, budget.TeamOf(ctx), "", func(_ sandbox.Cause, refusal error) { stop(refusal) })
	// The start command belongs to no team: it gets the default policy, and no secret.
	if err := m.applyPolicy(sandbox.Sandbox{ID: m.id}); err != nil {
		return err
	}
	if err := m.agent.Boot(ctx, image.Config); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	_ = m.agent.Rehearse(ctx) // What it reads is then in the memory that all clones share.
	m.conns.Reset()

	dir, err := t.primary.newWorkDir()
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(dir)
	if err := budget.ChargeDisk(budget.WithUse(ctx, budget.Work), m.snapshotBytes()); err != nil {
		return err
	}
	if _, err := m.snapshot(ctx, dir); err != nil {
		return fmt.Errorf("snapshot the template: %w", cmp.Or(context.Cause(ctx), err))
	}
	t.machines.destroy(m)
	if err := syncFiles(dir); err != nil {
		return err
	}
	t.log.Info("prepared a template", "image", digest, "memory_mib", spec.Resources.MemoryMiB, "took", time.Since(began))
	return durable.Rename(dir, spec.From)
}

// syncFiles makes dir and the files directly in it durable.
func syncFiles(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := durable.Sync(filepath.Join(dir, file.Name())); err != nil {
			return err
		}
	}
	return durable.Sync(dir)
}

// prune removes the template snapshots that have gone unused, sooner if there are more than keep.
func (t *templateCache) prune(ctx context.Context, keep int) error {
	entries, err := os.ReadDir(t.primary.templatesDir())
	if err != nil {
		return err
	}
	var snapshots []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			snapshots = append(snapshots, info)
		}
	}
	slices.SortFunc(snapshots, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for rank, info := range snapshots {
		if unused := time.Since(info.ModTime()); unused > templateMaxAge || rank >= keep && unused > templateMinAge {
			err = errors.Join(err, t.remove(ctx, info))
		}
	}
	return err
}

// remove removes a snapshot, unless it has been used since seen was read.
func (t *templateCache) remove(ctx context.Context, seen fs.FileInfo) error {
	unlock, err := t.preparing.Lock(ctx, seen.Name())
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(t.primary.templatesDir(), seen.Name())
	if now, err := os.Stat(path); err != nil || !now.ModTime().Equal(seen.ModTime()) {
		return err
	}
	// A crash must not leave half a snapshot under its name.
	trash := filepath.Join(t.primary.workDir(), seen.Name())
	if err := durable.Rename(path, trash); err != nil {
		return err
	}
	return hostfs.RemoveAll(trash)
}
