//go:build node

package templates

import (
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestE2BsSDK(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		env := []string{"IMAGE=" + busyboxRef, "REGISTRY_USER=" + registryUser, "REGISTRY_PASSWORD=" + registryPassword}
		if s.Runtime == "gvisor" {
			env = append(env, "FULL=yes") // The rest does not depend on the runtime.
		}
		s.RunNode(t, "e2b.test.js", env...)
	})
}
