package harness

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/testenv"
)

const scriptTimeout = 10 * time.Minute

// Sandbox is one that is deleted when its test ends.
type Sandbox struct {
	ID     string
	Client *client.Client
}

// Create makes a sandbox for a test.
func (s *Server) Create(t testing.TB, request v1.CreateSandboxRequest) Sandbox {
	t.Helper()
	c := s.Client()
	sb, err := c.CreateSandbox(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.DeleteSandbox(context.Background(), sb.ID) }) // The test may have.
	return Sandbox{sb.ID, c}
}

// Run returns what a script for bash prints, less the space around it. It fails the test at the first command that fails.
func (sb Sandbox) Run(t testing.TB, script string) string {
	t.Helper()
	command := v1.CommandRequest{Args: []string{"bash", "-eo", "pipefail", "-c", script}, Timeout: v1.SecondsOf(scriptTimeout)}
	result, err := sb.Client.Exec(t.Context(), sb.ID, v1.ExecRequest{CommandRequest: command})
	if err != nil {
		t.Fatal(err)
	}
	if result.ExitCode != 0 {
		t.Fatalf("%s\nexited with %d:\n%s%s", script, result.ExitCode, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// Expect fails the test unless a script prints want.
func (sb Sandbox) Expect(t testing.TB, script, want string) {
	t.Helper()
	if got := sb.Run(t, script); got != want {
		t.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
}

// Install installs Debian's packages, of those that `make debs` has downloaded, in a sandbox of base.
func (sb Sandbox) Install(t testing.TB, packages ...string) {
	t.Helper()
	for _, name := range packages {
		if err := sb.Client.Files(sb.ID).Upload(t.Context(), filepath.Join(testenv.Cache(), "debs", name)+"/.", "/tmp/debs/"); err != nil {
			t.Fatalf("run `make debs` first: %v", err)
		}
	}
	sb.Run(t, `sudo DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /tmp/debs/*.deb >/dev/null; rm -r /tmp/debs`)
}
