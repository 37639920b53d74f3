//go:build e2e

package native

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestExamples(t *testing.T) {
	for name, want := range map[string][]string{
		"agentloop": {"turn 1: 2 of 3 tests pass", "turn 2: 0 of 3 tests pass, rolled back", "turn 3: 3 of 3 tests pass"},
		"evaluation": {
			"forger: passes in its own sandbox: true, in a fresh one: false",
			"honest: passes in its own sandbox: true, in a fresh one: true",
			"wrong: passes in its own sandbox: false, in a fresh one: false",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, harness.Shared(t))
			count := func() int { return len(must(client.Collect(r.Sandboxes(r.ctx, client.SandboxFilter{})))(r)) }
			before := count()
			cmd := exec.Command("go", "run", "../../examples/"+name)
			cmd.Env = append(os.Environ(), "BRIG_URL="+r.server.URL, "BRIG_API_KEY="+r.server.Key)
			got := r.finish(cmd)
			lines := slices.Sorted(strings.SplitSeq(strings.TrimSpace(got.stdout), "\n"))
			if got.code != 0 || !slices.Equal(lines, want) {
				t.Errorf("got %+v, want the lines %q", got, want)
			}
			equal(r, "sandboxes", count(), before)
		})
	}
}
