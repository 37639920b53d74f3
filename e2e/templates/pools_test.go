//go:build e2e

package templates

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestAPoolThatIsNeverReadyStopsNoOther(t *testing.T) {
	s := harness.Start(t, serverFlags...)
	awaitPool := func(digestRef string, want func(v1.NodePool) bool) {
		t.Helper()
		harness.Eventually(t, func() error {
			pools := must(s.Client().Nodes(t.Context()))[0].Pools
			for _, pool := range pools {
				if strings.HasSuffix(digestRef, pool.Image) && pool.MemoryMiB == 256 && want(pool) {
					return nil
				}
			}
			return fmt.Errorf("the pools are %+v", pools)
		})
	}
	const needsMemory = `test "$(awk '/MemTotal/ { print $2 }' /proc/meminfo)" -gt 400000`
	dir := writeFiles(t.TempDir(), map[string]string{"Dockerfile": "ENV PICKY=yes"})
	picky := strings.TrimSpace(brig(t, s, "template", "build", "picky", dir, "--image", busyboxRef, "--memory", "512M", "--ready", needsMemory).stdout)
	sound := version(t, s, "sound", "text")

	brig(t, s, "template", "pool", "picky", "--memory", "256M", "--min", "1")
	awaitPool(picky, func(pool v1.NodePool) bool { return strings.Contains(pool.Waiting, "ready check") })
	brig(t, s, "template", "pool", "sound", "--memory", "256M", "--min", "2")
	awaitPool(sound, func(pool v1.NodePool) bool { return pool.Ready == 2 && pool.Waiting == "" })
	awaitPool(picky, func(pool v1.NodePool) bool { return pool.Ready == 0 && strings.Contains(pool.Waiting, "ready check") })

	brig(t, s, "template", "rm", "picky")
	harness.Eventually(t, func() error {
		if machines := s.Machines(); len(machines) != 4 {
			return fmt.Errorf("beside two warm machines and two blank ones there are others: %v", machines)
		}
		return nil
	})
}
