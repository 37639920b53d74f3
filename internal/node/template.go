package node

import (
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

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// A template's snapshot is a cache. One unused for templateRest may go: after
// templateLife, or while there are more than maxTemplateSnapshots.
const (
	templateRest         = 10 * time.Minute
	templateLife         = 7 * 24 * time.Hour
	maxTemplateSnapshots = 32
)

// shape is an image at one size. Each has its own snapshot and warm pool.
type shape struct {
	image     string
	resources sandbox.Resources
}

// Prepare boots an image and snapshots it, unless that has been done. It fails
// if the image's start command or ready check does.
func (n *Node) Prepare(ctx context.Context, image string, resources sandbox.Resources) error {
	_, err := n.templateSpec(ctx, shape{image, resources})
	return err
}

// restoreTemplate returns a machine that has never been activated.
func (n *Node) restoreTemplate(ctx context.Context, s shape) (*machine, error) {
	spec, err := n.templateSpec(ctx, s)
	if err != nil {
		return nil, err
	}
	return n.startMachine(ctx, n.primary, spec)
}

// templateSpec returns how to restore s, taking its snapshot on first use.
func (n *Node) templateSpec(ctx context.Context, s shape) (driver.Spec, error) {
	root, err := n.config.Images.Root(ctx, s.image)
	if err != nil {
		return driver.Spec{}, err
	}
	sum := sha256.Sum256(fmt.Appendln(nil, s, root.Digest, n.primary.info.Stamp))
	key := hex.EncodeToString(sum[:16])
	spec := driver.Spec{Root: root, Resources: s.resources, From: filepath.Join(n.primary.templatesDir(), key)}

	unlock, err := n.preparing.Lock(ctx, key)
	if err != nil {
		return spec, err
	}
	defer unlock()
	if err = os.Chtimes(spec.From, time.Time{}, time.Now()); errors.Is(err, fs.ErrNotExist) {
		err = n.snapshotTemplate(ctx, s.image, spec)
	}
	return spec, err
}

// snapshotTemplate publishes a snapshot of a freshly booted image at spec.From.
func (n *Node) snapshotTemplate(ctx context.Context, digest string, spec driver.Spec) (err error) {
	ctx, end := telemetry.Phase(ctx, "prepare_template")
	defer end(&err)
	image, err := n.config.Images.Image(ctx, digest)
	if err != nil {
		return err
	}
	began := time.Now()
	m, err := n.startMachine(ctx, n.primary, driver.Spec{Root: spec.Root, Resources: spec.Resources})
	if err != nil {
		return err
	}
	defer n.destroy(m)
	// The start command belongs to no team: it gets the default policy, and no secret.
	if err := m.applyPolicy(sandbox.Sandbox{ID: m.id}); err != nil {
		return err
	}
	if err := m.agent.Boot(ctx, image.Config); err != nil {
		return err
	}
	_ = m.agent.Rehearse(ctx) // What it reads is then in the memory that all clones share.
	m.conns.Reset()

	dir, err := n.primary.newWorkDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if _, err := m.Snapshot(ctx, dir); err != nil {
		return fmt.Errorf("snapshot the template: %w", err)
	}
	n.destroy(m)
	files, err := os.ReadDir(dir)
	for _, file := range files {
		err = errors.Join(err, durable.Sync(filepath.Join(dir, file.Name())))
	}
	if err = errors.Join(err, durable.Sync(dir)); err != nil {
		return err
	}
	n.log.Info("prepared a template", "image", digest, "memory_mib", spec.Resources.MemoryMiB, "took", time.Since(began))
	return durable.Rename(dir, spec.From)
}

// pruneTemplates removes the template snapshots that have gone unused.
func (n *Node) pruneTemplates(ctx context.Context) error {
	entries, err := os.ReadDir(n.primary.templatesDir())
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
		if unused := time.Since(info.ModTime()); unused > templateLife || rank >= maxTemplateSnapshots && unused > templateRest {
			err = errors.Join(err, n.removeTemplate(ctx, info))
		}
	}
	return err
}

// removeTemplate removes a snapshot, unless it has been used since seen was read.
func (n *Node) removeTemplate(ctx context.Context, seen fs.FileInfo) error {
	unlock, err := n.preparing.Lock(ctx, seen.Name())
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(n.primary.templatesDir(), seen.Name())
	if now, err := os.Stat(path); err != nil || !now.ModTime().Equal(seen.ModTime()) {
		return err
	}
	// A crash must not leave half a snapshot under its name.
	doomed := filepath.Join(n.primary.workDir(), seen.Name())
	if err := durable.Rename(path, doomed); err != nil {
		return err
	}
	return os.RemoveAll(doomed)
}
