//go:build full

package e2b_test

import (
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestNewestClient(t *testing.T) {
	s := harness.Shared(t)
	named := s.Create(t, v1.CreateSandboxRequest{Name: "by-name"})
	for _, name := range []string{"commands", "files", "lifecycle", "volumes", "newest"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.RunNewest(t, name+".test.js", "SANDBOX_ID="+named.ID)
		})
	}
}
