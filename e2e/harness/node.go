package harness

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/testenv"
)

const nodeTimeout = 10 * time.Minute

// RunNode runs a node:test file against the server, and fails t if it fails. The
// file gets PATH, an empty HOME, the variables that `brig env` prints, and
// env, which holds NAME=VALUE inputs of the test's own.
func (s *Server) RunNode(t testing.TB, file string, env ...string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(testenv.Repo(), "e2e", "node_modules", "e2b")); err != nil {
		t.Fatalf("run `make node-modules` first: %v", err)
	}
	printed, err := s.CLI("env", "--json").Output()
	var variables map[string]string
	if err == nil {
		err = json.Unmarshal(printed, &variables)
	}
	if err != nil {
		t.Fatalf("brig env: %v", err)
	}
	cmd := exec.CommandContext(t.Context(), "node", "--test-reporter=spec", file)
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+t.TempDir())
	for name, value := range variables {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Stdout, cmd.WaitDelay = t.Output(), time.Second
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(nodeTimeout, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		t.Errorf("%s: %v", file, err)
	}
}
