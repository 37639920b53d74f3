//go:build e2e

package cgroup

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newGroup(t *testing.T, limits Limits) (*Parent, *Group) {
	t.Helper()
	parent, err := Open(fmt.Sprintf("brig-test-%d-%s", os.Getpid(), t.Name()))
	must(t, err)
	group, err := parent.Create("one", limits)
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		must(t, group.Remove(ctx))
		must(t, parent.Close())
		for _, dir := range parent.host.dirs(parent.name) {
			if _, err := os.Stat(dir); err == nil {
				t.Errorf("%s is left", dir)
			}
		}
	})
	return parent, group
}

func start(t *testing.T, group *Group, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	must(t, group.Start(cmd))
	return cmd
}

func eventually(t *testing.T, done func() (bool, error)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, poll(ctx, done))
}

func TestStartPutsOnlyTheChildInTheGroup(t *testing.T) {
	_, group := newGroup(t, Limits{})
	cmd := start(t, group, "exec sleep 60")
	for _, controller := range controllers {
		if members, _ := group.read(controller, "cgroup.procs"); members != fmt.Sprint(cmd.Process.Pid) {
			t.Errorf("%s holds %q, want only %d", controller, members, cmd.Process.Pid)
		}
	}
	must(t, group.Kill(t.Context()))
	if err := cmd.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("the child ended with %v", err)
	}
}

// A container's runtime kills whatever is left in the container's cgroups.
func TestChildLeavesAllOfTheServersCgroups(t *testing.T) {
	const name = "BRIG_TEST_CONTAINER"
	if container := os.Getenv(name); container != "" {
		_, group := newGroup(t, Limits{})
		runtime.LockOSThread()
		before, err := os.ReadFile("/proc/thread-self/cgroup")
		must(t, err)
		child, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", start(t, group, "exec sleep 60").Process.Pid))
		must(t, err)
		after, err := os.ReadFile("/proc/thread-self/cgroup")
		must(t, err)
		if !strings.Contains(string(before), container) || string(after) != string(before) || strings.Contains(string(child), container) {
			t.Errorf("the server was in\n%sand is in\n%sIts child is in\n%s", before, after, child)
		}
		return
	}

	container := fmt.Sprintf("brig-test-%d-container", os.Getpid())
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	must(t, err)
	var script string
	for _, mount := range mounts {
		dir := filepath.Join(mount.Mountpoint, container)
		must(t, os.MkdirAll(dir, 0o755))
		defer eventually(t, func() (bool, error) { return removeDirs([]string{dir}) == nil, nil })
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(mount.Mountpoint, file)); err == nil {
				must(t, writeFile(filepath.Join(dir, file), string(value)))
			}
		}
		script += fmt.Sprintf("echo 0 >%q/cgroup.procs; ", dir)
	}
	server := exec.Command("sh", "-ec", script+`exec "$0" -test.run "$1"`, os.Args[0], t.Name())
	server.Env = append(os.Environ(), name+"="+container)
	if output, err := server.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestFrozenGroupUsesNoCPUAndCanBeKilled(t *testing.T) {
	_, group := newGroup(t, Limits{CPUs: 1})
	cmd := start(t, group, "sleep 60 & while :; do :; done")
	spends := func(since Usage) func() (bool, error) {
		return func() (bool, error) {
			now, err := group.Usage()
			return now.CPU > since.CPU+10*time.Millisecond && now.MemoryBytes > 0, err
		}
	}
	eventually(t, spends(Usage{}))
	must(t, group.Freeze(t.Context()))
	must(t, group.Freeze(t.Context()))
	before, err := group.Usage()
	must(t, err)
	time.Sleep(100 * time.Millisecond)
	if ran, _ := spends(before)(); ran {
		t.Error("a frozen group used the CPU")
	}
	must(t, group.Thaw())
	eventually(t, spends(before))

	must(t, group.Freeze(t.Context()))
	must(t, group.Kill(t.Context()))
	_ = cmd.Wait()
	if members, err := group.Processes(); err != nil || len(members) > 0 {
		t.Errorf("after Kill the group holds %v (%v)", members, err)
	}
}

func TestMemoryLimit(t *testing.T) {
	_, group := newGroup(t, Limits{MemoryBytes: 16 << 20})
	if killed, err := group.OOMKilled(); killed || err != nil {
		t.Fatalf("a new group reports an OOM kill: %v, %v", killed, err)
	}
	const fill = "exec dd if=/dev/zero of=/dev/null bs=64M count=1"
	must(t, group.LimitMemory(128<<20))
	must(t, start(t, group, fill).Wait())
	must(t, group.LimitMemory(16<<20))
	if start(t, group, fill).Wait() == nil {
		t.Error("64 MiB fit in 16")
	}
	if killed, err := group.OOMKilled(); !killed || err != nil {
		t.Errorf("OOMKilled = %v, %v", killed, err)
	}
}

func TestTaskLimit(t *testing.T) {
	_, group := newGroup(t, Limits{Tasks: 8})
	_ = start(t, group, "for i in $(seq 20); do sleep 60 & done").Wait()
	if members, err := group.Processes(); err != nil || len(members) == 0 || len(members) > 8 {
		t.Errorf("the group holds %d processes (%v)", len(members), err)
	}
}

func TestListAndRemove(t *testing.T) {
	parent, group := newGroup(t, Limits{})
	if _, err := parent.Create("one", Limits{}); err == nil {
		t.Error("an id was used twice")
	}
	if _, err := parent.Create("bad", Limits{Tasks: 1 << 40}); err == nil {
		t.Error("an impossible limit was taken")
	}
	dirs := parent.host.dirs(parent.Group("half").path)
	must(t, os.Mkdir(dirs[len(dirs)-1], 0o755))
	must(t, parent.Close())
	if ids, err := parent.List(); err != nil || !slices.Equal(ids, []string{"half", "one"}) {
		t.Errorf("List = %v, %v", ids, err)
	}
	must(t, parent.Group("half").Remove(t.Context()))
	must(t, group.Remove(t.Context()))
	if ids, err := parent.List(); err != nil || len(ids) > 0 {
		t.Errorf("List = %v, %v", ids, err)
	}
}

func TestOpenRefusesPathsOutsideItsOwn(t *testing.T) {
	for _, name := range []string{"", ".", "/", "../x"} {
		if _, err := Open(name); err == nil {
			t.Errorf("Open(%q) succeeded", name)
		}
	}
}
