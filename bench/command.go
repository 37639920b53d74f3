package main

import (
	"context"

	"github.com/brig-sandbox/brig/internal/cli/bench"
)

var commandRows = []row{
	{name: "command", samples: 100, run: func(ctx context.Context, h *host, trial *bench.Trial) error { return h.RunCommand(ctx, trial) }},
	{name: "workload", samples: 2, run: workload},
}

func workload(ctx context.Context, h *host, trial *bench.Trial) error {
	const inContainer = bench.Work + ", runc"
	defer trial.Judge(bench.Goal{Series: bench.Work, Baseline: inContainer})
	prepare, err := h.runc(ctx, bench.PrepareWork...)
	if err == nil {
		err = prepare()
	}
	if err != nil {
		return err
	}
	work, err := h.runc(ctx, bench.DoWork...)
	if err != nil {
		return err
	}
	return h.InSandbox(ctx, trial, bench.PrepareWork, h.SampleWork, func(context.Context, *bench.Trial, string) error {
		trial.Time(inContainer, work)
		return nil
	})
}
