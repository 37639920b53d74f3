package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

var largeRows = []row{
	{name: "bytes", samples: 9, ownData: true, run: moreBytes},
	{name: "inodes", samples: 3, ownData: true, run: moreFiles},
}

// The operations whose cost must follow the change.
const (
	opCheckpoint = "checkpoint"
	opRollback   = "rollback, to a first command"
	opFork       = "fork, to a first command"
	opDiff       = "diff from a checkpoint"
)

var stateOps = []string{opCheckpoint, opRollback, opFork, opDiff}

// tree is a sandbox that holds files of random bytes, a hundred to a directory.
type tree struct {
	name        string
	files, size int
	id          string
}

func (t *tree) series(op string) string { return op + ", " + t.name }

func (t *tree) fillCommand() []string {
	return []string{"python3", "-c", fmt.Sprintf(`import os
for i in range(%d):
    os.makedirs(f"tree/{i // 100}", exist_ok=True)
    with open(f"tree/{i // 100}/{i}", "wb") as f:
        f.write(os.urandom(%d))`, t.files, t.size)}
}

var editCommand = []string{"sh", "-c", "date +%N >>tree/7/700"}

// plant makes the sandbox, and takes the first checkpoint, which has all of it to store.
func (h *host) plant(ctx context.Context, trial *bench.Trial, t *tree) error {
	req := h.Request()
	req.MemoryMiB, req.Lifecycle.RollingSnapshots = 2048, new(false)
	sb, err := h.Client.CreateSandbox(ctx, req)
	if err != nil {
		return err
	}
	t.id = sb.ID
	if _, err := h.Exec(ctx, t.id, t.fillCommand()...); err != nil {
		return err
	}
	trial.Time(t.series("first checkpoint"), func() error {
		_, err := h.Client.Checkpoint(ctx, t.id, v1.CheckpointRequest{})
		return err
	})
	return nil
}

// sampleOps times each operation once, each after an edit of one file.
func (h *host) sampleOps(ctx context.Context, trial *bench.Trial, t *tree) error {
	var snap *v1.Snapshot
	var copies []string
	ops := map[string]func() error{
		opCheckpoint: func() (err error) {
			snap, err = h.Client.Checkpoint(ctx, t.id, v1.CheckpointRequest{})
			return err
		},
		opRollback: func() error {
			_, err := h.Client.Rollback(ctx, t.id, snap.ID)
			return errors.Join(err, h.Probe(ctx, t.id))
		},
		opFork: func() (err error) {
			copies, err = h.forkAndProbe(ctx, t.id, 1)
			return err
		},
		opDiff: func() error {
			changes, err := h.Client.DiffSandbox(ctx, t.id, snap.ID)
			if err == nil && len(changes) != 1 {
				err = fmt.Errorf("the diff has %d files, not one", len(changes))
			}
			return err
		},
	}
	for _, op := range stateOps {
		if _, err := h.Exec(ctx, t.id, editCommand...); err != nil {
			return err
		}
		h.Rest(ctx)
		trial.Time(t.series(op), ops[op])
		if snap == nil {
			return errors.New("the checkpoint failed")
		}
		if err := h.awaitOrigins(ctx, copies); err != nil {
			return err
		}
	}
	for _, id := range copies {
		if err := h.Client.DeleteSandbox(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (h *host) forkAndProbe(ctx context.Context, id string, count int) (copies []string, err error) {
	forked, err := h.Client.Fork(ctx, id, v1.ForkRequest{Count: count})
	for _, f := range forked {
		copies, err = append(copies, f.ID), errors.Join(err, h.Probe(ctx, f.ID))
	}
	return copies, err
}

// awaitOrigins returns once the server has stored what the copies were forked from.
func (h *host) awaitOrigins(ctx context.Context, copies []string) error {
	for _, id := range copies {
		for {
			stored, err := client.Collect(h.Client.Snapshots(ctx, client.SnapshotFilter{Sandbox: id}))
			if err != nil {
				return err
			}
			if len(stored) > 0 {
				break
			}
			h.Rest(ctx)
		}
	}
	return nil
}

// compareTrees times the operations on two sandboxes in turn, and judges the larger against the smaller.
func (h *host) compareTrees(ctx context.Context, trial *bench.Trial, small, large *tree, atMost float64) error {
	for _, op := range stateOps {
		defer trial.Judge(bench.Goal{Series: large.series(op), Baseline: small.series(op), AtMost: atMost})
	}
	if err := errors.Join(h.plant(ctx, trial, small), h.plant(ctx, trial, large)); err != nil {
		return err
	}
	return trial.Repeat(ctx, func() error { return errors.Join(h.sampleOps(ctx, trial, small), h.sampleOps(ctx, trial, large)) })
}

func moreFiles(ctx context.Context, h *host, trial *bench.Trial) error {
	return h.compareTrees(ctx, trial, &tree{name: "10,000 files", files: 10_000, size: 2000}, &tree{name: "100,000 files", files: 100_000, size: 2000}, 10)
}

func moreBytes(ctx context.Context, h *host, trial *bench.Trial) error {
	const (
		files          = 2000
		bareCheckpoint = "runsc checkpoint, 2 GiB, not synced"
		bareFork       = "runsc checkpoint, restore and exec, 2 GiB"
		tenForks       = "disk added by ten forks, 2 GiB"
	)
	small, large := &tree{name: "200 MiB", files: files, size: 200 << 20 / files}, &tree{name: "2 GiB", files: files, size: 2 << 30 / files}
	defer trial.Judge(
		bench.Goal{Series: large.series(opCheckpoint), Baseline: bareCheckpoint, AtMost: 0.2},
		bench.Goal{Series: large.series(opFork), Baseline: bareFork, AtMost: 0.2},
		bench.Goal{Series: small.series(opDiff), Baseline: small.series(opCheckpoint), AtMost: 3},
		bench.Goal{Series: large.series(opDiff), Baseline: large.series(opCheckpoint), AtMost: 3},
		bench.Goal{Series: tenForks, AtMost: 200},
	)
	if err := h.compareTrees(ctx, trial, small, large, 1.5); err != nil {
		return err
	}

	before, err := h.usedMiB(ctx)
	if err != nil {
		return err
	}
	copies, err := h.forkAndProbe(ctx, large.id, 10)
	if err := errors.Join(err, h.awaitOrigins(ctx, copies)); err != nil {
		return err
	}
	after, err := h.usedMiB(ctx)
	trial.Record(tenForks, bench.MiB, after-before, err)

	bare, err := h.newTemplate(ctx)
	if err == nil {
		err = bare.exec(bare.id, large.fillCommand()...)
	}
	for i := 0; err == nil && i < min(trial.Samples, 3); i++ {
		h.Rest(ctx)
		id, began := containerID(), time.Now()
		image, failure := bare.checkpoint(bare.id)
		trial.Since(bareCheckpoint, began, failure)
		trial.Since(bareFork, began, errors.Join(failure, bare.restoreAndRun(id, image, bench.Probe...)))
		err = errors.Join(bare.delete(id), hostfs.RemoveAll(image))
	}
	return err
}
