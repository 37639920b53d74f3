package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/testenv"
)

const (
	runcRun      = "runc run"
	runscRestore = "runsc restore and exec"
	throughE2B   = "create to first command, E2B's SDK"
	// warmPool is deep enough that a create after each pause finds a sandbox waiting.
	warmPool = 4
)

var createRows = []row{
	{name: "hit", samples: 100, repeated: true, pool: warmPool, run: poolHit},
	{name: "miss", samples: 30, repeated: true, run: poolMiss},
	{name: "e2b", samples: 40, repeated: true, pool: warmPool, run: poolHitThroughE2B},
	{name: "burst", samples: 100, run: burst},
}

// alternateWithRunc alternates between sample and a runc container that runs the probe.
func alternateWithRunc(ctx context.Context, h *host, trial *bench.Trial, sample func() error) error {
	container, err := h.runc(ctx, bench.Probe...)
	if err != nil {
		return err
	}
	if err := container(); err != nil { // Fills the caches.
		return err
	}
	return trial.Repeat(ctx, func() error {
		h.Rest(ctx) // The server's refill must not slow the container.
		trial.Time(runcRun, container)
		return sample()
	})
}

func poolHit(ctx context.Context, h *host, trial *bench.Trial) error {
	defer trial.Judge(
		bench.Goal{Series: bench.FirstCommand, Baseline: runcRun, AtMost: 0.35},
		bench.Goal{Series: bench.FirstCommand, Baseline: runcRun, AtMost: 1, Tail: true},
		bench.Goal{Series: bench.CreateCall, Baseline: runcRun, AtMost: 0.1},
	)
	return alternateWithRunc(ctx, h, trial, func() error { return h.SampleCreate(ctx, trial) })
}

func poolMiss(ctx context.Context, h *host, trial *bench.Trial) error {
	defer trial.Judge(
		bench.Goal{Series: bench.FirstCommand, Baseline: runscRestore, AtMost: 1},
		bench.Goal{Series: bench.FirstCommand, Baseline: runcRun, AtMost: 1.25},
	)
	bare, err := h.newTemplate(ctx)
	if err != nil {
		return err
	}
	return alternateWithRunc(ctx, h, trial, func() error {
		if err := bare.sampleRestore(ctx, trial); err != nil {
			return err
		}
		return h.SampleCreate(ctx, trial)
	})
}

func burst(ctx context.Context, h *host, trial *bench.Trial) error {
	const bareBurst = "until all have answered, runsc"
	defer trial.Judge(bench.Goal{Series: bench.AllAnswered, Baseline: bareBurst, AtMost: 1.15})
	bare, err := h.newTemplate(ctx)
	if err != nil {
		return err
	}
	if err := h.SampleBurst(ctx, trial); err != nil {
		return err
	}
	bench.Sleep(ctx, 10*h.Pause) // The kernel frees namespaces in the background.
	ids := make([]string, trial.Samples)
	trial.Time(bareBurst, func() error {
		return bench.AtOnce(len(ids), func(i int) error {
			ids[i] = containerID()
			return bare.restoreAndRun(ids[i], bare.image, bench.Probe...)
		})
	})
	return bench.AtOnce(len(ids), func(i int) error { return bare.delete(ids[i]) })
}

func poolHitThroughE2B(ctx context.Context, h *host, trial *bench.Trial) error {
	defer trial.Judge(bench.Goal{Series: throughE2B, Baseline: runcRun, AtMost: 0.5})
	script := filepath.Join(testenv.Repo(), "e2e", "bench.js")
	node := exec.CommandContext(ctx, "sh", "-c", `eval "$("$0" env)" && exec node "$1"`, h.brig, script)
	node.Env, node.Stderr = h.environment(), os.Stderr
	ask, err := node.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := node.StdoutPipe()
	if err != nil {
		return err
	}
	if err := node.Start(); err != nil {
		return err
	}
	lines := bufio.NewScanner(replies)
	// sample returns the time, or why the sample failed, or why no more can be taken.
	sample := func() (ms float64, failure, err error) {
		h.Rest(ctx)
		if _, err := io.WriteString(ask, "\n"); err != nil || !lines.Scan() {
			return 0, nil, fmt.Errorf("%s ended early: `make node-modules` installs what it needs", script)
		}
		if ms, err = strconv.ParseFloat(lines.Text(), 64); err != nil {
			return 0, errors.New(lines.Text()), nil
		}
		return ms, nil, nil
	}
	if _, _, err = sample(); err == nil { // The SDK loads modules at its first call.
		bench.Sleep(ctx, time.Second)
		err = alternateWithRunc(ctx, h, trial, func() error {
			ms, failure, err := sample()
			trial.Record(throughE2B, bench.Milliseconds, ms, errors.Join(failure, err))
			return err
		})
	}
	return errors.Join(err, ask.Close(), node.Wait())
}
