package main

import (
	"context"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/cli/bench"
)

var commandRows = []row{
	{name: "command", samples: 100, run: func(ctx context.Context, h *host, trial *bench.Trial) error { return h.RunCommand(ctx, trial) }},
	{name: "workload", samples: 2, repeated: true, run: workload(bench.PythonAndC)},
	{name: "javascript", samples: 1, repeated: true, run: workload(bench.JavaScript)},
}

// workload times w in turn under brig, runc and stock runsc, and in a sandbox of one CPU.
func workload(w bench.Workload) func(context.Context, *host, *bench.Trial) error {
	const underRunc, underRunsc, oneCPU = "runc", "stock runsc", "one CPU"
	return func(ctx context.Context, h *host, trial *bench.Trial) error {
		defer trial.Judge(
			bench.Goal{Series: w.Series, Baseline: underRunsc, AtMost: 0.8},
			bench.Goal{Series: w.Series, Baseline: underRunc},
			bench.Goal{Series: oneCPU, Baseline: w.Series},
		)
		inRunc, err := h.prepareInRunc(ctx, w)
		if err != nil {
			return err
		}
		inRunsc, err := h.prepareInRunsc(ctx, w)
		if err != nil {
			return err
		}
		request := h.Request()
		request.Size = v1.Size{CPUs: 1}
		small, err := h.Client.CreateSandbox(ctx, request)
		if err != nil {
			return err
		}
		if _, err := h.Exec(ctx, small.ID, w.Prepare()...); err != nil {
			return err
		}
		return h.InSandbox(ctx, trial, w.Prepare(), h.SampleWork(w, w.Series), func(ctx context.Context, trial *bench.Trial, _ string) error {
			trial.Time(underRunc, inRunc)
			trial.Time(underRunsc, inRunsc)
			return h.SampleWork(w, oneCPU)(ctx, trial, small.ID)
		})
	}
}

// prepareInRunc returns a function that does w in a new container.
func (h *host) prepareInRunc(ctx context.Context, w bench.Workload) (func() error, error) {
	prepare, err := h.runc(ctx, w.Prepare()...)
	if err == nil {
		err = prepare()
	}
	if err != nil {
		return nil, err
	}
	return h.runc(ctx, w.Run()...)
}

// prepareInRunsc returns a function that does w in a bare sandbox.
func (h *host) prepareInRunsc(ctx context.Context, w bench.Workload) (func() error, error) {
	bare, err := h.newRunsc(ctx, "")
	if err != nil {
		return nil, err
	}
	id, err := bare.boot()
	if err == nil {
		err = bare.exec(id, w.Prepare()...)
	}
	return func() error { return bare.exec(id, w.Run()...) }, err
}
