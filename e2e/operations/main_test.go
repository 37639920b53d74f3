//go:build e2e

package operations

import (
	"fmt"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func awaitState(t *testing.T, c *client.Client, id string, want v1.State) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := must(c.Sandbox(t.Context(), id)).State; got != want {
			return fmt.Errorf("sandbox %s is %s, want %s", id, got, want)
		}
		return nil
	})
}

func history(t *testing.T, c *client.Client, id string) (lines []string) {
	t.Helper()
	for _, event := range must(client.Collect(c.Events(t.Context(), id))) {
		lines = append(lines, event.Type+" "+event.Cause)
	}
	return lines
}
