//go:build full

package state

import (
	"slices"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestBootingOnAnotherRuntime(t *testing.T) {
	for _, runtime := range slices.DeleteFunc(harness.Runtimes(), func(name string) bool { return name == "gvisor" }) {
		s := harness.Start(t)
		b := createTiny(t, s, noRolling)
		b.remember("alive")
		b.write("moved")
		b.pause(v1.PauseRequest{})
		s.Runtime = runtime
		s.Flags = []string{"--pool-size=0"}
		s.Restart()

		b.wantMemory("alive")
		b.pause(v1.PauseRequest{})
		if sb := b.resume(v1.ResumeRequest{Reboot: true}); sb.Runtime != runtime || !sb.Rewind.ProcessesLost {
			t.Fatalf("after the reboot: %+v", sb)
		}
		b.wantNote("moved")
	}
}
