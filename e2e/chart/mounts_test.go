//go:build cluster

package chart

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// probe stands in for brig. It runs a program and opens a device in $DATA, and makes a mount there.
const probe = `#!/bin/sh
"$DATA/program" 2>/dev/null && echo runs
cat "$DATA/null" 2>/dev/null && echo opens
mount -t tmpfs made "$DATA/mounted"
echo "$1"
`

// The node's command, as rendered, runs in a mount namespace like a pod's, on a host's /var as some systems mount it.
func testRestrictedDataDir(t *testing.T, r release) {
	// The test's own mounts are private. The pod has no root of its own here, so its path differs from the host's.
	hostVar, podDir, bin := t.TempDir(), t.TempDir(), t.TempDir()
	dataDir := filepath.Join(hostVar, "brig-node")
	r.apply("--set", "node.dataDir="+podDir)
	var container struct{ Command, Args []string }
	r.check(json.Unmarshal([]byte(r.field("daemonset/brig-node", "{.spec.template.spec.containers[0]}")), &container))
	r.check(os.WriteFile(filepath.Join(bin, "brig"), []byte(probe), 0o755))

	// inPod binds the data directory as a container runtime does for bidirectional propagation:
	// the new mount is a peer of the host's, in a parent that propagates nothing.
	inPod := func(command ...string) string {
		script := `mount --bind "$HOST_DATA" "$DATA"; exec "$@"`
		cmd := exec.Command("unshare", slices.Concat([]string{"--mount", "--propagation", "unchanged", "sh", "-ec", script, "sh"}, command, container.Args)...)
		cmd.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "HOST_DATA="+dataDir, "DATA="+podDir)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return strings.Join(strings.Fields(string(output)), " ")
	}

	for _, host := range []struct {
		flags uintptr
		// plain is what brig could do without the chart's command.
		plain string
	}{
		{0, "runs opens serve"},
		{unix.MS_NOEXEC, "opens serve"},
		{unix.MS_NODEV, "runs serve"},
		{unix.MS_NOEXEC | unix.MS_NODEV | unix.MS_NOSUID, "serve"},
	} {
		r.check(unix.Mount("var", hostVar, "tmpfs", host.flags, "size=1m"))
		r.check(unix.Mount("", hostVar, "", unix.MS_SHARED, ""))
		r.check(os.MkdirAll(filepath.Join(dataDir, "mounted"), 0o755))
		r.check(os.WriteFile(filepath.Join(dataDir, "program"), []byte("#!/bin/sh\n"), 0o755))
		r.check(unix.Mknod(filepath.Join(dataDir, "null"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))))
		before := r.statfs(dataDir).Flags

		if got := inPod("brig"); got != host.plain {
			t.Errorf("with the flags %#x and no command: got %q, want %q", host.flags, got, host.plain)
		}
		r.check(unix.Unmount(filepath.Join(dataDir, "mounted"), 0))
		if got := inPod(container.Command...); got != "runs opens serve" {
			t.Errorf("with the flags %#x: got %q", host.flags, got)
		}
		// The host still gets the pod's mounts, and keeps its own flags.
		r.check(unix.Unmount(filepath.Join(dataDir, "mounted"), 0))
		if after := r.statfs(dataDir).Flags; after != before {
			t.Errorf("the host's flags went from %#x to %#x", before, after)
		}
		r.check(unix.Unmount(hostVar, 0))
	}
}

func (r release) statfs(path string) (fs syscall.Statfs_t) {
	r.t.Helper()
	r.check(syscall.Statfs(path, &fs))
	return fs
}
