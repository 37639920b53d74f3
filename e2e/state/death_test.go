//go:build e2e

package state

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

// A files-only pause waits for the agent, and a plain one for the runtime.
func TestADeathEndsTheRequestThatWaitsForTheMachine(t *testing.T) {
	s := harness.Start(t, "--pool-size=0")
	for _, req := range []v1.PauseRequest{{FilesOnly: true}, {}} {
		b := create(t, s, noRolling)
		machine := machineOf(t, s, b.ID)
		for _, pid := range processesOf(machine) {
			_ = syscall.Kill(pid, syscall.SIGSTOP) // It may just have gone.
		}
		ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
		answer := make(chan error, 1)
		go func() {
			defer cancel()
			_, err := s.Client(client.WithRetryWindow(0)).PauseSandbox(ctx, b.ID, req)
			answer <- err
		}()
		eventually(t, "the snapshot has begun", func() bool {
			begun, _ := os.ReadDir(filepath.Join(s.DataDir, "pool", "gvisor", "snapshots", "work"))
			return len(begun) > 0
		})
		killMachine(t, machine)
		wantCode(t, <-answer, v1.CodeUnavailable)
		eventually(t, "the sandbox runs again", func() bool { sb := b.get(); return sb.Generation == 2 && sb.State == v1.StateRunning })
	}
}
