// Package harness runs the real bin/brig for end-to-end tests, inside
// namespaces that have no way out.
package harness

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/brig-sandbox/brig/internal/testenv"
)

// shared holds the servers that a package's tests have in common, by runtime.
var shared struct {
	mu      sync.Mutex
	flags   []string
	servers map[string]*Server
}

// Main runs a package's tests in sealed namespaces. Its shared servers get flags.
func Main(m *testing.M, flags ...string) {
	testenv.Seal()
	shared.flags, shared.servers = flags, map[string]*Server{}
	code := m.Run()
	for _, s := range shared.servers {
		if err := s.remove(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// Runtimes returns the runtimes under test: BRIG_TEST_RUNTIMES, or gVisor alone.
func Runtimes() []string {
	return strings.Split(cmp.Or(os.Getenv("BRIG_TEST_RUNTIMES"), "gvisor"), ",")
}

// Shared returns the package's server on gVisor. Tests must not stop it.
func Shared(t testing.TB) *Server {
	t.Helper()
	return SharedOn(t, "gvisor")
}

// EachRuntime runs test against the package's server on each of [Runtimes].
func EachRuntime(t *testing.T, test func(*testing.T, *Server)) {
	t.Helper()
	for _, runtime := range Runtimes() {
		t.Run(runtime, func(t *testing.T) { test(t, SharedOn(t, runtime)) })
	}
}

// SharedOn returns the package's server on a runtime.
func SharedOn(t testing.TB, runtime string) *Server {
	t.Helper()
	shared.mu.Lock()
	defer shared.mu.Unlock()
	s := shared.servers[runtime]
	if s == nil {
		s = prepare(t, "", append([]string{"--runtime", runtime}, shared.flags...))
		shared.servers[runtime] = s
		s.Restart()
	}
	s.logOnFailure(t)
	return s
}

// Start returns a server of the test's own, on gVisor unless flags name a runtime.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := Prepare(t, "", flags...)
	s.Restart()
	return s
}

// Prepare is Start without the start, which is left to [Server.Restart]. The
// data directory is made in parent, or in the test cache if that is empty.
func Prepare(t testing.TB, parent string, flags ...string) *Server {
	t.Helper()
	s := prepare(t, parent, flags)
	t.Cleanup(func() {
		if err := s.remove(); err != nil {
			t.Error(err)
		}
	})
	s.logOnFailure(t)
	return s
}
