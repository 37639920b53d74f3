package main

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/brig-sandbox/brig/internal/cli/bench"
)

// The samples of this row are seconds.
var sustainedRows = []row{{name: "sustained", samples: 60, repeated: true, run: sustained}}

func sustained(ctx context.Context, h *host, trial *bench.Trial) error {
	const creates, restores = "create, command and delete", "runsc restore, exec and delete"
	defer trial.Judge(bench.Goal{Series: creates, Baseline: restores, AtLeast: 1.5})
	bare, err := h.newTemplate(ctx)
	if err != nil {
		return err
	}
	sustain(ctx, trial, creates, func() error {
		id, err := h.NewSandbox(ctx)
		if err != nil {
			return err
		}
		return h.Client.DeleteSandbox(ctx, id)
	})
	bench.Sleep(ctx, 10*h.Pause) // The kernel frees namespaces in the background.
	sustain(ctx, trial, restores, func() error {
		id := containerID()
		return errors.Join(bare.restoreAndRun(id, bare.image, bench.Probe...), bare.delete(id))
	})
	return ctx.Err()
}

// sustain repeats cycle for trial.Samples seconds, on enough workers to keep every CPU busy, and records the rate.
func sustain(ctx context.Context, trial *bench.Trial, series string, cycle func() error) {
	var cycles atomic.Int64
	began := time.Now()
	err := bench.AtOnce(4*runtime.NumCPU(), func(int) error {
		for ctx.Err() == nil && time.Since(began) < time.Duration(trial.Samples)*time.Second {
			if err := cycle(); err != nil {
				return err
			}
			cycles.Add(1)
		}
		return nil
	})
	trial.Record(series, bench.PerSecond, float64(cycles.Load())/time.Since(began).Seconds(), err)
}
