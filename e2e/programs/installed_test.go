//go:build full

package programs

import (
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestConfinement(t *testing.T) {
	for _, runtime := range append([]string{"gvisor"}, harness.Runtimes()...) {
		t.Run(runtime, func(t *testing.T) {
			sb := harness.SharedOn(t, runtime).Create(t, v1.CreateSandboxRequest{})
			sb.Install(t, "bubblewrap")
			sb.Expect(t, `bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -c 'echo /proc/[0-9]*; touch ~/file 2>/dev/null || echo refused'`,
				"/proc/1 /proc/2\nrefused")
		})
	}
}

// gVisor has no debug registers, so a hardware watchpoint must fail aloud, and one in software must fire.
func TestDebugger(t *testing.T) {
	sb := harness.Shared(t).Create(t, v1.CreateSandboxRequest{})
	sb.Install(t, "gdb-minimal")
	sb.Run(t, `echo 'int counter; int main() { counter = 42; return 0; }' | gcc -g -x c -`)
	const debug = ` -ex 'break main' -ex run -ex 'watch counter' -ex continue ./a.out 2>&1 || true) | grep -oE 'New value = 42|debug register|randomization'`
	sb.Expect(t, `(gdb -batch`+debug, "debug register")
	sb.Expect(t, `(gdb -batch -ex 'set can-use-hw-watchpoints 0'`+debug, "New value = 42")
}
