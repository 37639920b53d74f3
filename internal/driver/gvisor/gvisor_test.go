//go:build e2e

package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) { drivertest.Run(t, Open) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func handleOf(t *testing.T, g *drivertest.Guest) handle {
	t.Helper()
	var h handle
	must(t, json.Unmarshal(g.Handle(), &h))
	return h
}

// useAgent restarts the rig's driver with a shell script as its agent.
func useAgent(t *testing.T, rig *drivertest.Rig, script string) {
	t.Helper()
	helpers := t.TempDir()
	must(t, os.Symlink(filepath.Join(testenv.Helpers(t), "gvisor-bin"), filepath.Join(helpers, "gvisor-bin")))
	must(t, os.WriteFile(filepath.Join(helpers, agentProgram), []byte("#!/bin/sh\n"+script), 0o755))
	rig.Reopen(t, func() { rig.Config.Helpers = helpers })
}

func TestDriver(t *testing.T) {
	rig := drivertest.NewRig(t, Open)
	g := rig.Ready(t, rig.Spec(t, ""))
	g.Sh(t, "echo kept >/root/file")
	snapshot := g.Save(t)

	t.Run("the sentry is confined", func(t *testing.T) {
		proc := fmt.Sprintf("/proc/%d/", handleOf(t, g).PID)
		status, err := os.ReadFile(proc + "status")
		must(t, err)
		const onlyPtrace = "0000000000080000"
		for _, line := range []string{
			"Uid:\t65534\t65534\t65534\t65534", "Gid:\t65534\t65534\t65534\t65534", "Groups:\t \n",
			"Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t" + onlyPtrace, "CapBnd:\t" + onlyPtrace,
		} {
			if !strings.Contains(string(status), line) {
				t.Errorf("its status lacks %q:\n%s", line, status)
			}
		}
		for _, name := range []string{"cgroup", "ipc", "mnt", "net", "pid", "user", "uts"} {
			ours, _ := os.Readlink("/proc/self/ns/" + name)
			if theirs, err := os.Readlink(proc + "ns/" + name); err != nil || theirs == ours {
				t.Errorf("its %s namespace is %q (%v)", name, theirs, err)
			}
		}
		for _, path := range []string{"usr", "dev", "proc/self"} {
			if _, err := os.Lstat(proc + "root/" + path); err == nil {
				t.Errorf("its root has /%s", path)
			}
		}
	})

	t.Run("MemTotal is exact", func(t *testing.T) {
		g.Expect(t, "read _ total _ </proc/meminfo; echo $total", drivertest.Size.MemoryMiB<<10)
	})

	t.Run("a warm machine has its full share, and shows no rehearsal", func(t *testing.T) {
		spec := rig.Spec(t, snapshot)
		spec.Background = true
		warm := rig.Ready(t, spec)
		share := func(g *drivertest.Guest) string {
			path := rig.Group(t, g.ID).Path()
			v1, _ := os.ReadFile("/sys/fs/cgroup/cpu/" + path + "/cpu.shares")
			v2, _ := os.ReadFile("/sys/fs/cgroup/" + path + "/cpu.weight")
			return string(v1) + string(v2)
		}
		if share(warm) == "" || share(warm) != share(g) {
			t.Errorf("its share is %q, and another's %q", share(warm), share(g))
		}
		nextPID := func() (pid int) {
			_, err := fmt.Sscan(warm.Sh(t, "echo $$"), &pid)
			must(t, err)
			return pid
		}
		const identity = "ls -A /etc /run/brig; cat /etc/hosts /run/brig/activation.json"
		files := warm.Sh(t, identity)
		first := nextPID()
		before, err := warm.Agent.Commands(t.Context())
		must(t, err)
		must(t, warm.Agent.Rehearse(t.Context()))
		if after, err := warm.Agent.Commands(t.Context()); err != nil || len(after) != len(before) {
			t.Errorf("%d commands became %d (%v)", len(before), len(after), err)
		}
		if second := nextPID(); second < first+2 {
			t.Errorf("no process ran between %d and %d", first, second)
		}
		if after := warm.Sh(t, identity); after != files {
			t.Errorf("its files were\n%s\nand became\n%s", files, after)
		}
	})

	t.Run("a snapshot has room beyond the usual limit", func(t *testing.T) {
		path := rig.Group(t, g.ID).Path()
		v1, _ := os.ReadFile("/sys/fs/cgroup/memory/" + path + "/memory.limit_in_bytes")
		v2, _ := os.ReadFile("/sys/fs/cgroup/" + path + "/memory.max")
		var limit int64
		_, err := fmt.Sscan(string(v1)+string(v2), &limit)
		if usual := hostLimits(drivertest.Size, 0).MemoryBytes; err != nil || limit <= usual || limit > 2*usual {
			t.Errorf("the limit is %d, and usually %d (%v)", limit, usual, err)
		}
	})

	t.Run("root can't kill the agent", func(t *testing.T) {
		g.Try(t, "root", "kill -KILL 1")
		g.Expect(t, "echo alive", "alive")
	})

	t.Run("a stale handle names no other process", func(t *testing.T) {
		for want, change := range map[sandbox.Cause]func(*handle){
			sandbox.CauseHostRestarted: func(h *handle) { h.HostBoot = "earlier" },
			sandbox.CauseRuntimeDied:   func(h *handle) { h.StartTicks-- },
		} {
			h := handleOf(t, g)
			change(&h)
			record, _ := json.Marshal(h)
			m, err := rig.Adopt(t.Context(), record)
			must(t, err)
			select {
			case <-m.Done():
				if m.Ending().Cause != want {
					t.Errorf("it ended with %s, want %s", m.Ending(), want)
				}
			default:
				t.Errorf("it runs, want %s", want)
			}
		}
	})

	t.Run("foreign memory is refused", func(t *testing.T) {
		for name, change := range map[string]func(*manifest){
			"runtime": func(m *manifest) { m.Stamp.Runtime = "qemu" },
			"format":  func(m *manifest) { m.Stamp.Format++ },
			"build":   func(m *manifest) { m.Stamp.Build = "0123" },
			"path":    func(m *manifest) { m.Stamp.Build = ".." },
			"CPU":     func(m *manifest) { m.Stamp.CPU = "another" },
			"root":    func(m *manifest) { m.Root = "another" },
			"size":    func(m *manifest) { m.Resources.MemoryMiB++ },
		} {
			taken, dir := handleOf(t, g).Manifest, t.TempDir()
			change(&taken)
			record, _ := json.Marshal(taken)
			must(t, os.WriteFile(filepath.Join(dir, manifestFile), record, 0o600))
			if _, err := rig.Start(t.Context(), rig.Spec(t, dir)); !errors.Is(err, driver.ErrIncompatible) {
				t.Errorf("another %s: %v", name, err)
			}
		}
	})

	t.Run("memory that the agent can't free ends the machine", func(t *testing.T) {
		victim := rig.Ready(t, rig.Spec(t, snapshot))
		// The files are written out of the agent's sight, so it has no command to kill.
		_, err := victim.Agent.Start(rig.Context(t), agent.CommandSpec{User: "root", Args: []string{"sh", "-c", `
			echo $$ >/sys/fs/cgroup/agent/cgroup.procs && mount -t tmpfs -o size=1g none /mnt && head -c 1G /dev/zero >/mnt/fill`}})
		must(t, err)
		victim.ExpectDeath(t, sandbox.CauseOutOfMemory)
	})

	t.Run("an upgrade keeps the builds in use", func(t *testing.T) {
		old := rig.Info().Stamp
		useAgent(t, rig, "exit 0")
		if rig.Info().Stamp.Build == old.Build {
			t.Fatal("a new agent left the build as it was")
		}
		g.Adopt(t)
		restores := func(t *testing.T) {
			clone := rig.Ready(t, rig.Spec(t, snapshot))
			clone.Expect(t, "cat /root/file", "kept")
			if taken, err := clone.Snapshot(t.Context(), rig.SnapshotDir(t)); err != nil || taken.Stamp != old {
				t.Errorf("its snapshot has the stamp %+v (%v)", taken.Stamp, err)
			}
		}
		must(t, rig.Sweep(t.Context(), map[string]bool{g.ID: true}, nil))
		t.Run("by a machine", restores)
		must(t, rig.Sweep(t.Context(), nil, map[string]bool{old.Build: true}))
		t.Run("by a snapshot", restores)
		must(t, rig.Sweep(t.Context(), nil, nil))
		if _, err := rig.Start(t.Context(), rig.Spec(t, snapshot)); !errors.Is(err, driver.ErrIncompatible) {
			t.Errorf("with its build swept: %v", err)
		}
	})

	t.Run("the agent's exit is told, and its output bounded", func(t *testing.T) {
		useAgent(t, rig, `printf 'last\033words\n'; head -c 10M /dev/zero 2>&- && sleep 3600; exit 3`)
		dying := rig.Launch(t, rig.Spec(t, ""))
		dying.ExpectDeath(t, sandbox.CauseGuestExited)
		if detail := dying.Ending().Detail; detail != "last words" {
			t.Errorf("the detail is %q", detail)
		}
		dying.Adopt(t)
		dying.ExpectDeath(t, sandbox.CauseGuestExited)
	})
}

func TestCheck(t *testing.T) {
	failures := func(helpers string) (names []string) {
		for _, check := range Check(driver.Config{Helpers: helpers}) {
			if !check.OK && check.Fix != "" {
				names = append(names, check.Name)
			}
		}
		return names
	}
	if names := failures(testenv.Helpers(t)); len(names) > 0 {
		t.Errorf("this host fails %q", names)
	}
	if names := failures(t.TempDir()); len(names) != 1 || names[0] != "gVisor programs" {
		t.Errorf("with no programs, this host fails %q", names)
	}
}

// oddFiles makes what an archive format might choke on, and prints how it all looks.
const (
	oddFiles = `mkdir /odd; cd /odd; python3 -c '
import os, socket
socket.socket(socket.AF_UNIX).bind("socket")
for name in (b"\xff\xfe", b"new\nline", b"n" * 255, b".wh.x", b"PaxHeaders.0"):
    with open(name, "wb") as f:
        f.write(name)
os.makedirs("/".join(["d" * 200] * 15))
os.link(b".wh.x", "link")
os.symlink("t" * 1000, "symlink")
os.mkfifo("fifo")
os.chown("link", 4000000000, 4000000000)
os.setxattr("link", "user.a=b", b"\0\xff")
os.setxattr("link", "user.plain", b"\0\xff")
with open("sparse", "wb") as f:
    f.seek(100 << 20)
    f.write(b"end")'
# A cold start rounds times to whole seconds.
touch -h -d @1000 -- *; touch -d @$((1 << 33)) link; touch -d @-5 sparse
rm -r /usr/share/doc; mkdir /usr/share/doc; exec 3>unlinked; rm unlinked; sleep 3600 >/dev/null 2>&1 &`
	describeOddFiles = `cd /odd; find . /usr/share/doc ! -type s ! -type d -printf '%p %y %m %U %s %n %Ts %l\n' -o -type d -print | sort | cksum
cat link | cksum; tail -c 3 sparse; python3 -c 'import os; print(os.getxattr("link", "user.plain"))'`
)

func TestSnapshotsHoldOddFiles(t *testing.T) {
	rig := drivertest.NewRig(t, Open)
	g := rig.Ready(t, rig.Spec(t, ""))
	g.Sh(t, "set -e; "+oddFiles)
	want := g.Sh(t, describeOddFiles)
	snapshot := g.Save(t)
	for _, cold := range []bool{false, true} {
		spec := rig.Spec(t, snapshot)
		spec.Cold = cold
		rig.Ready(t, spec).Expect(t, describeOddFiles, want)
	}
}

func TestNoMachineStartsWithoutItsFiles(t *testing.T) {
	rig := drivertest.NewRig(t, Open)
	// On a file system of their own, disks are copied.
	disk := filepath.Dir(rig.Driver.(*Driver).diskPaths("any")[0])
	testenv.SmallDisk(t, disk, 64<<20)
	g := rig.Ready(t, rig.Spec(t, ""))
	want := g.Sh(t, "head -c 24M /dev/urandom | tee /root/file | cksum")
	snapshot := g.Save(t)
	must(t, g.Destroy(rig.Context(t)))

	ballast := filepath.Join(disk, "ballast")
	must(t, os.WriteFile(ballast, make([]byte, 56<<20), 0o600))
	for _, cold := range []bool{false, true} {
		spec := rig.Spec(t, snapshot)
		spec.Cold = cold
		m, err := rig.Start(rig.Context(t), spec)
		if err == nil {
			must(t, m.Destroy(rig.Context(t)))
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("cold %t: got %v, want a full disk", cold, err)
		}
	}
	must(t, os.Remove(ballast))
	rig.Ready(t, rig.Spec(t, snapshot)).Expect(t, "cksum </root/file", want)
}
