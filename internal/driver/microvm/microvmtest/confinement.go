package microvmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
)

// proc returns the path of a file in the /proc directory of the guest's monitor.
func (s *suite) proc(t *testing.T, g *drivertest.Guest, name string) string {
	t.Helper()
	return fmt.Sprintf("/proc/%d/%s", s.monitorPID(t, g), name)
}

func (s *suite) monitorPID(t *testing.T, g *drivertest.Guest) int {
	t.Helper()
	pids, err := s.Group(t, g.ID).Processes()
	check(t, err)
	// KVM may put a kernel thread in the cgroup too.
	pids = slices.DeleteFunc(pids, func(pid int) bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return len(command) == 0
	})
	if len(pids) != 1 {
		t.Fatalf("the machine has the processes %v", pids)
	}
	return pids[0]
}

func (s *suite) procField(t *testing.T, g *drivertest.Guest, file, key string) int64 {
	t.Helper()
	return number(t, s.proc(t, g, file), key)
}

// field returns the words after "key:" in a file of /proc.
func field(t *testing.T, path, key string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key+":"); ok {
			return strings.Fields(value)
		}
	}
	t.Fatalf("%s has no %s", path, key)
	return nil
}

func number(t *testing.T, path, key string) int64 {
	t.Helper()
	value, err := strconv.ParseInt(field(t, path, key)[0], 10, 64)
	check(t, err)
	return value
}

func (s *suite) confinement(t *testing.T) {
	first, second := s.Ready(t, s.Prepared(t, s.template)), s.clone(t)
	status := s.proc(t, first, "status")
	for _, key := range []string{"Uid", "Gid"} {
		own, other := field(t, status, key), field(t, s.proc(t, second, "status"), key)
		if len(slices.Compact(own)) != 1 || own[0] == "0" || own[0] == other[0] {
			t.Errorf("two monitors have the %s %v and %v", key, own, other)
		}
	}
	for key, want := range map[string]string{"CapPrm": "0000000000000000", "CapEff": "0000000000000000", "NoNewPrivs": "1", "Groups": ""} {
		if got := strings.Join(field(t, status, key), " "); got != want {
			t.Errorf("the monitor's %s is %q", key, got)
		}
	}
	for _, kind := range []string{"net", "mnt", "pid", "ipc"} {
		seen := map[string]bool{}
		for _, link := range []string{"/proc/self/ns/" + kind, s.proc(t, first, "ns/"+kind), s.proc(t, second, "ns/"+kind)} {
			namespace, err := os.Readlink(link)
			check(t, err)
			seen[namespace] = true
		}
		if len(seen) != 3 {
			t.Errorf("the %s namespace is shared", kind)
		}
	}
	s.expectOwnFiles(t, first)
	s.expectOwnFiles(t, second)

	// Both map the one file, so its clean pages are in memory once.
	template, err := os.Stat(filepath.Join(s.template, "memory"))
	check(t, err)
	for _, g := range []*drivertest.Guest{first, second} {
		maps, err := os.ReadFile(s.proc(t, g, "maps"))
		check(t, err)
		inode := fmt.Sprintf(" %d ", template.Sys().(*syscall.Stat_t).Ino)
		if !slices.ContainsFunc(strings.Split(string(maps), "\n"), func(line string) bool {
			return strings.Contains(line, " rw-p ") && strings.Contains(line, inode) && strings.HasSuffix(line, microvm.JailMemory)
		}) {
			t.Errorf("the template's memory is not mapped privately:\n%s", maps)
		}
	}
}

// expectOwnFiles checks that the monitor can write no file that another machine reads.
func (s *suite) expectOwnFiles(t *testing.T, g *drivertest.Guest) {
	table, err := os.Open(s.proc(t, g, "mountinfo"))
	check(t, err)
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, nil)
	check(t, err)
	for _, mount := range mounts {
		if !strings.HasPrefix(mount.Options, "ro") && !strings.Contains(mount.Root, g.ID) {
			t.Errorf("%s is mounted writable at %s", mount.Root, mount.Mountpoint)
		}
	}
	if _, err := os.Stat(s.proc(t, g, "root/etc/passwd")); err == nil {
		t.Error("the monitor sees the host's /etc")
	}

	descriptors, err := os.ReadDir(s.proc(t, g, "fd"))
	check(t, err)
	var writable []string
	for _, fd := range descriptors {
		link := s.proc(t, g, "fd/"+fd.Name())
		if info, err := os.Stat(link); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			continue
		}
		flags, err := strconv.ParseInt(field(t, s.proc(t, g, "fdinfo/"+fd.Name()), "flags")[0], 8, 64)
		check(t, err)
		if name, _ := os.Readlink(link); flags&syscall.O_ACCMODE != syscall.O_RDONLY {
			writable = append(writable, name)
		}
	}
	if !slices.Equal(writable, []string{microvm.JailDisk}) {
		t.Errorf("the monitor has %v open for writing", writable)
	}
}
