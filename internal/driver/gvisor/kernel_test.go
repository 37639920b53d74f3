//go:build e2e

package gvisor

import (
	_ "embed"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/drivertest"
)

//go:embed testdata/mappings.c
var mappingsSource string

// TestGuestKernel checks that the patches for speed change nothing that a program sees.
func TestGuestKernel(t *testing.T) {
	rig := drivertest.NewRig(t, Open)
	g := rig.Ready(t, rig.Spec(t, ""))

	t.Run("mappings", func(t *testing.T) {
		g.Expect(t, "cd /tmp; cc -x c - <<'EOF' && ./a.out\n"+mappingsSource+"EOF", "")
	})

	t.Run("only hot system calls are patched", func(t *testing.T) {
		if runtime.GOARCH != "amd64" {
			t.Skip("only x86-64 patches system calls")
		}
		g.Expect(t, `grep -c usertrap /proc/self/maps; python3 -S -c '
import os
print(len({os.getppid() for _ in range(1000)}), "usertrap" in open("/proc/self/maps").read())'`, "0\n1 True")
	})

	t.Run("cached directories follow every change", func(t *testing.T) {
		g.Expect(t, `set -e; cd /tmp; as_user() { setpriv --reuid 1000 "$@" 2>/dev/null || echo refused; }
			mkdir -p a/b; echo one >a/b/f; ln a/b/f other; as_user cat a/b/f
			chmod 600 other; as_user cat a/b/f
			chmod 644 other; chmod 700 a; as_user cat a/b/f
			mv a c; test ! -e a; cat c/b/f
			rm -r c; test ! -e c/b; mkdir c; ls -A c | wc -l
			ls /usr/share/doc >/dev/null; rm -r /usr/share/doc; mkdir /usr/share/doc; ls -A /usr/share/doc | wc -l
			mkdir -p many/{1..40}/{1..40}; mv many moved; find moved | wc -l; rm -r moved`,
			"one\nrefused\nrefused\none\n0\n0\n1641")
	})

	t.Run("an unmounted overlay lets go of its layers", func(t *testing.T) {
		g.Expect(t, `set -e; mkdir /tmp/m; cd /tmp/m; mkdir top merged; mount -t tmpfs none top; mkdir top/{lower,upper,work}
			mount -t overlay none -o lowerdir=top/lower,upperdir=top/upper,workdir=top/work merged
			mkdir -p merged/a/b; head -c 100M /dev/zero >merged/a/b/file`, "")
		const held = `awk '/^MemFree/ { print $2 < 170000 }' /proc/meminfo`
		g.Expect(t, held, 1)
		g.Sh(t, "umount /tmp/m/merged /tmp/m/top")
		rig.Eventually(t, "the layer's memory is free", func() bool { return g.Sh(t, held) == "0" })
	})

	t.Run("cached directories stay out of a snapshot", func(t *testing.T) {
		stateBytes := func() int64 {
			info, err := os.Stat(filepath.Join(g.Save(t), memoryFiles[0]))
			must(t, err)
			return info.Size()
		}
		before := stateBytes()
		g.Sh(t, "find /usr/lib/python3* /usr/include -type d | head -400 | xargs stat >/dev/null")
		if after := stateBytes(); after > before+before/10 {
			t.Errorf("the kernel's state grew from %d to %d bytes", before, after)
		}
	})

	t.Run("a guest that has spun comes to rest", func(t *testing.T) {
		g.Sh(t, "true")
		rig.Eventually(t, "it uses no CPU", func() bool {
			before, err := g.Usage()
			must(t, err)
			time.Sleep(200 * time.Millisecond)
			after, err := g.Usage()
			must(t, err)
			return after.CPU-before.CPU < time.Millisecond
		})
	})
}
