package bench

import (
	"context"
	"errors"
)

// Step takes one sample in the sandbox with the given id.
type Step func(ctx context.Context, trial *Trial, id string) error

// InSandbox takes all of a trial's samples in one new sandbox, each step in
// turn for each sample. It first runs the program prepare, if there is one.
func (t *Target) InSandbox(ctx context.Context, trial *Trial, prepare []string, steps ...Step) error {
	id, err := t.NewSandbox(ctx)
	if err == nil && prepare != nil {
		_, err = t.Exec(ctx, id, prepare...)
	}
	if err == nil {
		t.Rest(ctx)
		err = trial.Repeat(ctx, func() error {
			for _, step := range steps {
				if err := step(ctx, trial, id); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return errors.Join(err, t.Clean(ctx))
}

// RunCommand is the benchmark of a command's round trip, which has its baseline within.
func (t *Target) RunCommand(ctx context.Context, trial *Trial) error {
	defer trial.Judge(Goal{Series: RoundTrip, Baseline: StartedInside, AtMost: 1.25})
	return t.InSandbox(ctx, trial, nil, t.SampleCommand)
}

// RunWake is the benchmark of waking a frozen sandbox, which has its baseline within.
func (t *Target) RunWake(ctx context.Context, trial *Trial) error {
	defer trial.Judge(Goal{Series: Wake, Baseline: RoundTrip, AtMost: 1.5})
	return t.InSandbox(ctx, trial, nil, t.SampleWake)
}

// Benchmarks returns all that can be measured through the API alone.
func (t *Target) Benchmarks(fileBytes int64) []Benchmark {
	inSandbox := func(prepare []string, step Step) func(context.Context, *Trial) error {
		return func(ctx context.Context, trial *Trial) error { return t.InSandbox(ctx, trial, prepare, step) }
	}
	return []Benchmark{
		{"create", 100, func(ctx context.Context, trial *Trial) error {
			return trial.Repeat(ctx, func() error { return t.SampleCreate(ctx, trial) })
		}},
		{"burst", 20, t.SampleBurst},
		{"command", 100, t.RunCommand},
		{"wake", 50, t.RunWake},
		{"resume", 20, inSandbox(nil, t.SampleResume)},
		{"fork", 20, inSandbox(nil, t.SampleFork)},
		{"files", 3, inSandbox(nil, func(ctx context.Context, trial *Trial, id string) error {
			return t.SampleFiles(ctx, trial, id, fileBytes)
		})},
		{"workload", 2, inSandbox(PythonAndC.Prepare(), t.SampleWork(PythonAndC, Work))},
		{"javascript", 2, inSandbox(JavaScript.Prepare(), t.SampleWork(JavaScript, JavaScriptWork))},
	}
}
