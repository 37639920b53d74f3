package bench

import (
	"context"
	_ "embed"
)

// Workload is a script that does real work with no network.
type Workload struct {
	// Series names its samples.
	Series string
	script string
}

var (
	//go:embed workload.sh
	workloadScript string
	//go:embed javascript.sh
	javaScriptScript string

	// PythonAndC needs git, Python, make and a C compiler.
	PythonAndC = Workload{Work, workloadScript}
	// JavaScript needs Node.js and npm.
	JavaScript = Workload{JavaScriptWork, javaScriptScript}
)

// Prepare returns the command that must have run once before [Workload.Run].
func (w Workload) Prepare() []string { return []string{"bash", "-c", w.script, "workload", "prepare"} }

// Run returns the command that does the work.
func (w Workload) Run() []string { return []string{"bash", "-c", w.script, "workload", "run"} }

// SampleWork returns the step that times w, as the given series, in a sandbox that has prepared it.
func (t *Target) SampleWork(w Workload, series string) Step {
	return func(ctx context.Context, trial *Trial, id string) error {
		trial.Time(series, func() error {
			_, err := t.Exec(ctx, id, w.Run()...)
			return err
		})
		return nil
	}
}
