//go:build node

// Package e2b_test drives a real server with E2B's published SDK and CLI.
package e2b_test

import (
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// TestInside covers what reaches into a sandbox, and so depends on the runtime.
func TestInside(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) { runFiles(t, s, "commands", "files") })
}

func TestControlPlane(t *testing.T) {
	runFiles(t, harness.Shared(t), "lifecycle", "protocol", "volumes", "cli")
}

func runFiles(t *testing.T, s *harness.Server, names ...string) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.RunNode(t, name+".test.js")
		})
	}
}

func TestConnectLeavesANativeSandboxPersistent(t *testing.T) {
	s := harness.Shared(t)
	c := s.Client()
	sb, err := c.CreateSandbox(t.Context(), v1.CreateSandboxRequest{})
	if err == nil {
		_, err = c.PauseSandbox(t.Context(), sb.ID, v1.PauseRequest{Depth: "freeze"})
	}
	if err != nil {
		t.Fatal(err)
	}
	s.RunNode(t, "native.test.js", "SANDBOX_ID="+sb.ID)
	if sb, err = c.Sandbox(t.Context(), sb.ID); err != nil || !sb.Deadline.IsZero() {
		t.Errorf("got %+v, %v", sb, err)
	}
}
