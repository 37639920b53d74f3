//go:build e2e

// Package templates builds templates against a real registry, and runs them.
package templates

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
)

var login = []v1.RegistryCredential{{Username: registryUser, Password: registryPassword}}

var serverFlags = []string{"--pool-size", "0", "--server-allow-private", "127.0.0.1/32", "--egress-allow-private", webAddress + "/32"}

func TestMain(m *testing.M) {
	testenv.Seal()
	startRegistry()
	harness.Main(m, serverFlags...)
}

type output struct{ stdout, stderr string }

// brig runs the CLI, signed in to the registry, and fails the test unless it succeeds.
func brig(t *testing.T, s *harness.Server, args ...string) output {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := s.CLI(args...)
	cmd.Env = append(cmd.Env, fmt.Sprintf("BRIG_REGISTRY_AUTH=%s=%s:%s", registry, registryUser, registryPassword))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("brig %q: %v\n%s%s", args, err, &stdout, &stderr)
	}
	return output{stdout.String(), stderr.String()}
}

// shell returns what a command line prints in a sandbox.
func shell(t *testing.T, s *harness.Server, sandbox, line string) string {
	t.Helper()
	return brig(t, s, "exec", sandbox, "-c", line).stdout
}

// run returns what a command line prints in a new sandbox of a template.
func run(t *testing.T, s *harness.Server, template, line string) string {
	t.Helper()
	return brig(t, s, "run", "--template", template, "-c", line).stdout
}

// build takes a build to its end through the Go client.
func build(t *testing.T, s *harness.Server, template string, req v1.BuildRequest) (b *v1.Build, log string, err error) {
	c := s.Client()
	defer c.Close()
	if b, err = c.StartBuild(t.Context(), template, req); err == nil {
		b, err = c.WaitBuild(t.Context(), b.ID, func(line v1.BuildLogLine) { log += line.Message + "\n" })
	}
	return b, log, err
}

func coded(err error) string { return fmt.Sprintf("%s: %v", v1.CodeOf(err), err) }

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

// xattr returns a file's user.e2b.origin, which E2B's protocol shows.
func xattr(t *testing.T, s *harness.Server, sandbox, path string) string {
	req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/filesystem.Filesystem/Stat", strings.NewReader(`{"path":"`+path+`"}`)))
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-Access-Token", must(s.Client().Sandbox(t.Context(), sandbox)).Token)
	resp := must(http.DefaultClient.Do(req))
	defer resp.Body.Close()
	var answer struct {
		Entry struct{ Metadata map[string]string }
	}
	check(json.NewDecoder(resp.Body).Decode(&answer))
	return answer.Entry.Metadata["origin"]
}
