package microvm

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTenantChecks(t *testing.T) {
	const header = "Filename Type Size Used Priority\n"
	for on, files := range map[bool][3]string{false: {header, "0\n", "2\n"}, true: {header + "/swap file 1 0 -2\n", "1\n", "1\n"}} {
		root := t.TempDir()
		must(t, os.CopyFS(root, fstest.MapFS{
			"proc/swaps":                        {Data: []byte(files[0])},
			"sys/devices/system/cpu/smt/active": {Data: []byte(files[1])},
			"sys/kernel/mm/ksm/run":             {Data: []byte(files[2])},
		}))
		for _, check := range tenantChecks(root) {
			if check.OK == on || on && check.Fix == "" {
				t.Errorf("with all on: %t, the check is %+v", on, check)
			}
		}
	}
}

func TestSpeedChecks(t *testing.T) {
	const cgroups = "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n"
	for _, c := range []struct{ mounts, release, hugePages, multihit, fix string }{
		{cgroups, "5.15.0", "Y", "", ""},
		{cgroups + strings.Repeat("/dev/loop0 /snap squashfs ro 0 0\n", 500), "5.15.0", "Y", "", "another host"},
		{cgroups, "6.1.0", "Y", "KVM: Mitigation: Split huge pages", "favordynmods"},
		{cgroups, "6.12.0", "N", "Not affected", "nx_huge_pages=never"},
		{cgroups, "6.12.0", "never", "Not affected", ""},
		{"cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0\n", "6.12.0", "Y", "", ""},
	} {
		root := t.TempDir()
		must(t, os.CopyFS(root, fstest.MapFS{
			"proc/self/mounts":                                     {Data: []byte(c.mounts)},
			"proc/sys/kernel/osrelease":                            {Data: []byte(c.release)},
			"sys/module/kvm/parameters/nx_huge_pages":              {Data: []byte(c.hugePages)},
			"sys/devices/system/cpu/vulnerabilities/itlb_multihit": {Data: []byte(c.multihit)},
		}))
		var fixes string
		for _, check := range speedChecks(root) {
			if !check.OK {
				fixes += check.Fix
			}
		}
		if (fixes == "") != (c.fix == "") || !strings.Contains(fixes, c.fix) {
			t.Errorf("on %s with nx_huge_pages=%s the fixes are %q, want %q", c.release, c.hugePages, fixes, c.fix)
		}
	}
}

func TestConsoleIsBounded(t *testing.T) {
	var c console
	path := filepath.Join(t.TempDir(), consoleFile)
	monitor, err := c.create(path)
	must(t, err)
	defer monitor.Close()

	// With no server reading, the monitor's writes fill the pipe, and neither block nor break it.
	c.close()
	line, written := []byte(strings.Repeat("x", 1023)+"\n"), 0
	for err = nil; err == nil && written < 8<<20; written += len(line) {
		_, err = unix.Write(int(monitor.Fd()), line)
	}
	if !errors.Is(err, unix.EAGAIN) {
		t.Fatalf("after %d bytes came %v", written, err)
	}

	must(t, c.open(path))
	defer c.close()
	noDelay := make(chan struct{})
	close(noDelay)
	go func() {
		_, _ = monitor.WriteString("marker: \x1b[2Jthe\xff end\r\nafter")
		_ = monitor.Close()
	}()
	c.drain(noDelay)
	if got, _ := c.lineAfter("marker: "); got != "[2Jthe\ufffd end" || len(c.tail) != consoleTailBytes {
		t.Errorf("a tail of %d bytes ends with %q", len(c.tail), got)
	}
}
