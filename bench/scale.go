package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

var scaleRows = []row{
	{name: "crowd", samples: 300, onRequest: true, run: crowd},
	{name: "catalog", samples: 20, onRequest: true, run: largeCatalog},
}

// crowd leaves many sandboxes idle, and then has each answer a command.
func crowd(ctx context.Context, h *host, trial *bench.Trial) error {
	ids, err := h.fillHost(ctx, trial)
	if err != nil {
		return err
	}
	bench.Sleep(ctx, min(time.Duration(len(ids))*50*time.Millisecond, 15*time.Second))
	running, err := client.Collect(h.Client.Sandboxes(ctx, client.SandboxFilter{States: []v1.State{v1.StateRunning}}))
	if err != nil || len(running) != len(ids) {
		return errors.Join(err, fmt.Errorf("%d of %d sandboxes are running", len(running), len(ids)))
	}
	for _, id := range ids {
		trial.Time("a command to each, after all have idled", func() error { return h.Probe(ctx, id) })
	}
	return nil
}

func (h *host) fillHost(ctx context.Context, trial *bench.Trial) (ids []string, err error) {
	before, err := kibField("/proc/meminfo", "MemAvailable:")
	if err != nil {
		return nil, err
	}
	err = trial.Repeat(ctx, func() error {
		began := time.Now()
		id, err := h.NewSandbox(ctx)
		trial.Since("create to first command, as the host fills", began, err)
		ids = append(ids, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	after, err := kibField("/proc/meminfo", "MemAvailable:")
	trial.Record("the host's memory for all, kernel included", bench.MiB, float64(before-after)/1024, err)
	return ids, nil
}

// largeCatalog times a server with few suspended sandboxes, and with many. One
// is really suspended. The others are copies of its records, and share its snapshot's content.
func largeCatalog(ctx context.Context, h *host, trial *bench.Trial) error {
	const few, many = 1000, 10000
	steps := []struct {
		name string
		run  func(context.Context) error
	}{
		{"start-up", h.launch},
		{"list a page", func(ctx context.Context) error { return h.listPage(ctx, client.SandboxFilter{}) }},
		{"create to first command", func(ctx context.Context) error { _, err := h.NewSandbox(ctx); return err }},
		{"list the running", func(ctx context.Context) error {
			return h.listPage(ctx, client.SandboxFilter{States: []v1.State{v1.StateRunning}})
		}},
	}
	series := func(step string, count int) string { return fmt.Sprintf("%s, %d suspended", step, count) }
	for _, step := range steps {
		defer trial.Judge(bench.Goal{Series: series(step.name, many), Baseline: series(step.name, few), AtMost: 2})
	}
	original, err := h.NewSandbox(ctx)
	if err != nil {
		return err
	}
	if _, err := h.Client.PauseSandbox(ctx, original, v1.PauseRequest{}); err != nil {
		return err
	}
	have := 1
	for _, count := range []int{few, many} {
		last, err := h.copySuspended(ctx, original, count-have)
		if err != nil {
			return err
		}
		have = count
		err = trial.Repeat(ctx, func() error {
			if err := h.deleteRunning(ctx); err != nil {
				return err
			}
			if err := h.stop(); err != nil {
				return err
			}
			for _, step := range steps {
				h.Rest(ctx)
				trial.Time(series(step.name, count), func() error { return step.run(ctx) })
			}
			return nil
		})
		// A copy must be a sandbox that works.
		if err = errors.Join(err, h.Probe(ctx, last)); err != nil {
			return err
		}
	}
	return nil
}

// listPage reads the first 50 sandboxes, which one answer holds.
func (h *host) listPage(ctx context.Context, filter client.SandboxFilter) error {
	seen := 0
	for _, err := range h.Client.Sandboxes(ctx, filter) {
		if seen++; err != nil || seen == 50 {
			return err
		}
	}
	if seen == 0 {
		return errors.New("the list is empty")
	}
	return nil
}

func (h *host) deleteRunning(ctx context.Context) error {
	running, err := client.Collect(h.Client.Sandboxes(ctx, client.SandboxFilter{States: []v1.State{v1.StateRunning}}))
	for _, sb := range running {
		err = errors.Join(err, h.Client.DeleteSandbox(ctx, sb.ID))
	}
	return err
}

// copySuspended adds count copies of a suspended sandbox's record, snapshot and events, and returns the id of the last.
func (h *host) copySuspended(ctx context.Context, id string, count int) (last string, err error) {
	records, err := catalog.Open(ctx, filepath.Join(h.dataDir, "catalog.db"))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, records.Close()) }()
	sb, err := records.Sandbox(ctx, id)
	if err != nil {
		return "", err
	}
	snap, err := records.Snapshot(ctx, sb.Team, sb.SnapshotID)
	if err != nil {
		return "", err
	}
	events, err := records.Events(ctx, sandbox.EventQuery{Team: sb.Team, SandboxID: id, Limit: 100})
	for i := 0; i < count && err == nil; i++ {
		sb.ID, sb.SnapshotID, sb.CreatedAt, sb.IdempotencyKey = sandbox.NewID("i"), sandbox.NewID("s"), time.Now(), ""
		snap.ID, snap.SandboxID = sb.SnapshotID, sb.ID
		err = errors.Join(ctx.Err(), records.InsertSandbox(ctx, sb, catalog.Change{Events: events, Snapshots: []sandbox.Snapshot{snap}}))
	}
	return sb.ID, err
}
