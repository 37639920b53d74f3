package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// templateGrace is time enough for whoever asked for a template's snapshot to start a machine from it.
	templateGrace  = time.Minute
	templateMaxAge = 7 * 24 * time.Hour
	// readyWatchInterval is how often a build hears of its ready check.
	readyWatchInterval = 500 * time.Millisecond
	// usedSuffix ends the name of an empty file which says that a shape has been used, and has no snapshot yet.
	usedSuffix = ".used"
)

// shape is an image at one size. Each has its own snapshot and warm pool.
type shape struct {
	image     string
	resources sandbox.Resources
}

// templateCache keeps freshly booted snapshots of shapes, to restore new sandboxes from.
type templateCache struct {
	*base
	machines *machineRunner
	// preparing is keyed by the path of the snapshot.
	preparing keyed.Mutex
}

// Prepare boots an image and snapshots it, unless that has been done. It fails
// if the image's start command does. While the ready check fails it calls watch, if that is set, which may give up with an error.
func (n *Node) Prepare(ctx context.Context, image string, resources sandbox.Resources, watch func(wire.Unready) error) error {
	spec, err := n.templates.locate(ctx, shape{image, resources})
	if err != nil {
		return err
	}
	return n.templates.ensure(ctx, image, spec, watch)
}

// imagePrefix begins the names of an image's snapshots.
func imagePrefix(image string) string {
	sum := sha256.Sum256([]byte(image))
	return hex.EncodeToString(sum[:8]) + "-"
}

// locate returns how to restore s, whether or not its snapshot exists.
func (t *templateCache) locate(ctx context.Context, s shape) (driver.Spec, error) {
	root, err := t.config.Images.Root(ctx, s.image)
	sum := sha256.Sum256(fmt.Appendln(nil, s, root.Digest, t.primary.info.Stamp))
	name := imagePrefix(s.image) + hex.EncodeToString(sum[:16])
	return driver.Spec{Root: root, Resources: s.resources, From: filepath.Join(t.primary.templatesDir(), name)}, err
}

// spec returns how to restore s, taking its snapshot if there is none.
func (t *templateCache) spec(ctx context.Context, s shape) (driver.Spec, error) {
	spec, err := t.locate(ctx, s)
	if err != nil {
		return spec, err
	}
	return spec, t.ensure(ctx, s.image, spec, nil)
}

// specForCreate is spec, but for the first use of a shape that is not expected to have more and runs nothing
// at boot. That one boots, and its From is empty: an evaluation uses most of its images once.
func (t *templateCache) specForCreate(ctx context.Context, s shape, expected bool) (driver.Spec, error) {
	image, err := t.config.Images.Image(ctx, s.image)
	if err != nil {
		return driver.Spec{}, err
	}
	spec, err := t.locate(ctx, s)
	if err != nil {
		return spec, err
	}
	if files := t.config.Cache; !expected && !image.Config.RunsAtBoot() && !files.Use(spec.From) {
		if mark, err := os.OpenFile(spec.From+usedSuffix, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			files.Published(mark.Name())
			spec.From = ""
			return spec, mark.Close()
		}
	}
	return spec, t.ensure(ctx, s.image, spec, nil)
}

func (t *templateCache) ensure(ctx context.Context, image string, spec driver.Spec, watch func(wire.Unready) error) error {
	unlock, err := t.preparing.Lock(ctx, spec.From)
	if err != nil {
		return err
	}
	defer unlock()
	if t.config.Cache.Use(spec.From) {
		return nil
	}
	// A ready check may outlast the root's grace.
	defer t.config.Cache.Use(spec.Root.Path)
	defer t.config.Cache.Pin(spec.From)()
	defer t.config.Cache.Published(spec.From)
	return t.prepare(ctx, image, spec, watch)
}

// prepare publishes a snapshot of a freshly booted image at spec.From.
func (t *templateCache) prepare(ctx context.Context, digest string, spec driver.Spec, watch func(wire.Unready) error) (err error) {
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
	if err := bootWatched(ctx, m, image.Config, watch); err != nil {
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

func bootWatched(ctx context.Context, m *machine, config sandbox.ImageConfig, watch func(wire.Unready) error) error {
	if watch == nil {
		return m.agent.Boot(ctx, config)
	}
	booted := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { booted <- m.agent.Boot(ctx, config) }()
	for {
		select {
		case err := <-booted:
			return err
		case <-time.After(readyWatchInterval):
		}
		status, _ := m.agent.Status(ctx) // A guest that does not answer has not passed either.
		if err := watch(status.Unready); err != nil {
			return err
		}
	}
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

// PruneTemplates removes the snapshots of every image but the given ones, and returns the bytes freed.
func (n *Node) PruneTemplates(keep []string) (freed int64, err error) {
	prefixes := map[string]bool{}
	for _, image := range keep {
		prefixes[imagePrefix(image)] = true
	}
	files := n.config.Cache
	before := files.Sizes()[templateCacheKind]
	err = files.Drop(templateCacheKind, func(name string, _ time.Duration) bool {
		prefix, _, _ := strings.Cut(name, "-")
		return !prefixes[prefix+"-"]
	})
	return max(before-files.Sizes()[templateCacheKind], 0), err
}
