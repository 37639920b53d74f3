//go:build e2e

package lifecycle

import (
	"net/http"
	"os"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// startChecked starts a server, which has the race detector if BRIG_TEST_RACE is set.
func startChecked(t *testing.T, flags ...string) *harness.Server {
	t.Helper()
	s := harness.Prepare(t, "", flags...)
	if os.Getenv("BRIG_TEST_RACE") != "" {
		s.Program += "-race"
	}
	s.Restart()
	return s
}

func create(t *testing.T, c *client.Client, req v1.CreateSandboxRequest) *v1.Sandbox {
	t.Helper()
	sb, err := c.CreateSandbox(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	return sb
}

func shell(t *testing.T, c *client.Client, id, line string) string {
	t.Helper()
	result, err := c.Shell(t.Context(), id, line)
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("%s: %v, %+v", line, err, result)
	}
	return result.Stdout
}

func status(t *testing.T, url string) int {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	return response.StatusCode
}

func noRetries() client.Option { return client.WithRetryWindow(time.Nanosecond) }
