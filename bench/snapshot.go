package main

import (
	"context"
	"fmt"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

var snapshotRows = []row{{name: "snapshot", samples: 5, ownData: true, run: snapshot}}

// snapshot measures a checkpoint of a sandbox that holds -file-size random
// bytes, half in a process and half in a file, and has just written 10 MiB.
func snapshot(ctx context.Context, h *host, trial *bench.Trial) error {
	const (
		added      = "added to the store by a write of 10 MiB"
		stall      = "stall of the guest"
		checkpoint = "checkpoint, until it is durable"
		bareSeries = "runsc checkpoint, not synced"
	)
	defer trial.Judge(bench.Goal{Series: added, AtMost: 30},
		bench.Goal{Series: stall, Baseline: bareSeries}, bench.Goal{Series: checkpoint, Baseline: bareSeries})
	half := int64(fileSize) / 2
	fill := []string{"sh", "-ec", fmt.Sprintf(`head -c %d /dev/urandom > held
		python3 -c 'import os, time; held = os.urandom(%[1]d); open("ready", "w"); time.sleep(1e6)' >/dev/null 2>&1 &
		until [ -e ready ]; do kill -0 $!; sleep 0.1; done`, half)}
	write := []string{"sh", "-ec", `head -c 10M /dev/urandom > "$(mktemp -p .)"`}

	req := h.Request()
	req.Size = v1.Size{MemoryMiB: int(half>>20)*2 + 512, DiskMiB: int(half>>20)*2 + 1024}
	req.Lifecycle.RollingSnapshots = new(false)
	sb, err := h.Client.CreateSandbox(ctx, req)
	if err != nil {
		return err
	}
	if _, err := h.Exec(ctx, sb.ID, fill...); err != nil {
		return err
	}
	trial.Time("first checkpoint", func() error {
		_, err := h.Client.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{})
		return err
	})
	bare, err := h.newTemplate(ctx)
	if err == nil {
		err = bare.exec(bare.id, fill...)
	}
	if err != nil {
		return err
	}
	return trial.Repeat(ctx, func() error {
		if _, err := h.Exec(ctx, sb.ID, write...); err != nil {
			return err
		}
		h.Rest(ctx)
		began := time.Now()
		snap, err := h.Client.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{})
		if err != nil {
			return err
		}
		trial.Since(checkpoint, began, nil)
		trial.Record(added, bench.MiB, float64(snap.AddedBytes)/(1<<20), nil)
		trial.Record(stall, bench.Milliseconds, snap.Stall.Duration().Seconds()*1000, nil)

		if err := bare.exec(bare.id, write...); err != nil {
			return err
		}
		h.Rest(ctx)
		var image string
		trial.Time(bareSeries, func() (err error) {
			image, err = bare.checkpoint(bare.id)
			return err
		})
		return hostfs.RemoveAll(image)
	})
}
