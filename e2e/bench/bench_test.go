//go:build e2e

// Package bench_test checks that `brig bench` runs. It judges no speed.
package bench_test

import (
	"encoding/json"
	"testing"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/cli/bench"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestBenchMeasuresAndDeletesOnlyItsOwn(t *testing.T) {
	server := harness.Shared(t)
	c := server.Client()
	bystander, err := c.CreateSandbox(t.Context(), v1.CreateSandboxRequest{})
	if err != nil {
		t.Fatal(err)
	}
	// The workload takes seconds of CPU, and `make bench` runs it.
	names := []string{"create", "burst", "command", "wake", "resume", "fork", "files"}
	out, err := server.CLI(append([]string{"bench", "--json", "--samples=2", "--pause=0", "--file-size=1MiB"}, names...)...).Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var report bench.Report
	if err := json.Unmarshal(out, &report); err != nil {
		t.Fatal(err)
	}
	if len(report.Results) != len(names) || report.Hardware.CPUs < 1 || report.Sandbox.Runtime != bystander.Runtime {
		t.Errorf("the report is %s", out)
	}
	for _, result := range report.Results {
		if len(result.Series) == 0 || len(result.Series[0].Samples) != 2 || result.Series[0].P50 <= 0 {
			t.Errorf("%s lacks its samples: %s", result.Name, out)
		}
	}
	left, err := client.Collect(c.Sandboxes(t.Context(), client.SandboxFilter{}))
	if err != nil || len(left) != 1 || left[0].ID != bystander.ID {
		t.Errorf("the sandboxes left are %+v (%v)", left, err)
	}
}
