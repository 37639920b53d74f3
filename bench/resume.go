package main

import (
	"context"
	"errors"

	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

var resumeRows = []row{
	{name: "wake", samples: 50, run: func(ctx context.Context, h *host, trial *bench.Trial) error { return h.RunWake(ctx, trial) }},
	{name: "resume", samples: 20, run: resume},
	{name: "fork", samples: 20, run: fork},
}

func resume(ctx context.Context, h *host, trial *bench.Trial) error {
	defer trial.Judge(bench.Goal{Series: bench.Resume, Baseline: runscRestore, AtMost: 1.3})
	bare, err := h.newTemplate(ctx)
	if err != nil {
		return err
	}
	return h.InSandbox(ctx, trial, nil, h.SampleResume, func(ctx context.Context, trial *bench.Trial, _ string) error {
		return bare.sampleRestore(ctx, trial)
	})
}

func fork(ctx context.Context, h *host, trial *bench.Trial) error {
	const bareFork = "runsc checkpoint, restore and exec"
	defer trial.Judge(bench.Goal{Series: bench.Fork, Baseline: bareFork, AtMost: 1.3})
	bare, err := h.newTemplate(ctx)
	if err != nil {
		return err
	}
	return h.InSandbox(ctx, trial, nil, h.SampleFork, func(ctx context.Context, trial *bench.Trial, _ string) error {
		h.Rest(ctx)
		id, image := containerID(), ""
		trial.Time(bareFork, func() (err error) {
			if image, err = bare.checkpoint(bare.id); err != nil {
				return err
			}
			return bare.restoreAndRun(id, image, bench.Probe...)
		})
		return errors.Join(bare.delete(id), hostfs.RemoveAll(image))
	})
}
