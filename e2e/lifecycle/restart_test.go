//go:build e2e

package lifecycle

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestSandboxesOutliveTheServer(t *testing.T) {
	for _, runtime := range harness.Runtimes() {
		t.Run(runtime, func(t *testing.T) {
			s := startChecked(t, "--runtime", runtime, "--pool-size", "0")
			c := s.Client()
			running, frozen := create(t, c, v1.CreateSandboxRequest{}), create(t, c, v1.CreateSandboxRequest{})
			pid := shell(t, c, running.ID, "echo kept > file; sleep 1000 >/dev/null 2>&1 & echo $!")
			if _, err := c.PauseSandbox(t.Context(), frozen.ID, v1.PauseRequest{Depth: v1.DepthFreeze}); err != nil {
				t.Fatal(err)
			}
			doomed := create(t, c, v1.CreateSandboxRequest{Timeout: 2})

			for _, stop := range []func(){s.Kill, s.Stop} {
				stop()
				s.Restart()
				if got := shell(t, c, running.ID, "cat file; pgrep -x sleep"); got != "kept\n"+pid {
					t.Errorf("after a restart the sandbox has %q", got)
				}
			}
			if got, err := c.Sandbox(t.Context(), frozen.ID); err != nil || got.State != v1.StateFrozen || got.Generation != 1 {
				t.Errorf("the frozen sandbox: %+v, %v", got, err)
			}
			shell(t, c, frozen.ID, "true")
			harness.Eventually(t, func() error {
				if got, err := c.Sandbox(t.Context(), doomed.ID); err != nil || got.Ending == nil || got.Ending.Cause != "timeout" {
					return fmt.Errorf("a deadline did not survive the restart: %+v, %w", got, err)
				}
				return nil
			})
		})
	}
}

func TestWhatAKilledServerHalfMadeIsSwept(t *testing.T) {
	s := startChecked(t, "--pool-size", "2")
	c := s.Client(noRetries())
	before := s.RestingFootprint()

	ctx, cancel := context.WithCancel(t.Context())
	var creators sync.WaitGroup
	made := make(chan string, 64)
	for range 4 {
		creators.Go(func() {
			for range 16 {
				if sb, err := c.CreateSandbox(ctx, v1.CreateSandboxRequest{}); err == nil {
					made <- sb.ID
				}
			}
		})
	}
	acknowledged := []string{<-made, <-made, <-made}
	s.Kill()
	cancel()
	creators.Wait()
	close(made)
	for id := range made {
		acknowledged = append(acknowledged, id)
	}

	s.Restart()
	c.Close()
	for _, id := range acknowledged {
		shell(t, c, id, "true")
	}
	all, err := client.Collect(c.Sandboxes(t.Context(), client.SandboxFilter{}))
	if err != nil {
		t.Fatal(err)
	}
	for _, sb := range all {
		if err := c.DeleteSandbox(t.Context(), sb.ID); err != nil {
			t.Fatal(err)
		}
	}
	c.Close()
	harness.Eventually(t, func() error {
		if got := s.RestingFootprint(); got.Cgroups != before.Cgroups || got.Mounts != before.Mounts || got.Files != before.Files {
			return fmt.Errorf("the server holds %+v, and held %+v before", got, before)
		}
		return nil
	})
}

func TestSecondServerIsRefused(t *testing.T) {
	s := harness.Start(t, "--pool-size", "0")
	output, err := s.CLI("serve", "--listen", "127.0.0.1:0", "--runtime", "gvisor").CombinedOutput()
	if want := fmt.Sprintf("another brig (process %d)", s.PID()); err == nil || !strings.Contains(string(output), want) {
		t.Errorf("a second server: %v, %s", err, output)
	}
}
