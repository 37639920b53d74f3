package drivertest

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func expectSize(t *testing.T, g *Guest, size sandbox.Resources) {
	t.Helper()
	g.Expect(t, "nproc", size.CPUs)
	kib, err := strconv.Atoi(g.Sh(t, "read _ total _ </proc/meminfo; echo $total"))
	check(t, err)
	// A guest's kernel may keep some memory for itself.
	if mib := kib >> 10; mib > size.MemoryMiB || mib < size.MemoryMiB*3/4 {
		t.Errorf("a guest of %d MiB has %d", size.MemoryMiB, mib)
	}
}

// manyTasks starts threads until one is refused, and prints how many it got.
const manyTasks = `python3 -c '
import _thread, os, time
_thread.stack_size(32768)
count = 0
try:
    while count < 5000:
        _thread.start_new_thread(time.sleep, (3600,))
        count += 1
except RuntimeError:
    pass
print(count, flush=True)
os._exit(0)'`

// limits goes past each limit in one guest, which must live through all.
func (s *suite) limits(t *testing.T) {
	g := s.clone(t)
	expectSize(t, g, Size)

	t.Run("Disk", func(t *testing.T) {
		out, _ := g.Try(t, "root", fmt.Sprintf("dd if=/dev/zero of=/tmp/fill bs=1M count=%d", Size.DiskMiB+1))
		if !strings.Contains(out, "No space left") {
			t.Errorf("more than the disk's size was written: %s", out)
		}
		mib, err := strconv.Atoi(g.Sh(t, "echo $(($(stat -c %s /tmp/fill) >> 20)); rm /tmp/fill"))
		if err != nil || mib < Size.DiskMiB*3/4 {
			t.Errorf("a disk of %d MiB held %d (%v)", Size.DiskMiB, mib, err)
		}
	})
	t.Run("Memory", func(t *testing.T) {
		out, exit := g.Try(t, "root", fmt.Sprintf(`python3 -c 'b"x" * (%d << 20)'`, 4*Size.MemoryMiB))
		if exit.Cause != wire.CauseOutOfMemory {
			t.Errorf("a command of four times the memory ended with %+v: %.100q", exit, out)
		}
	})
	t.Run("Processes", func(t *testing.T) {
		for _, user := range []string{"user", "root"} {
			out, exit := g.Try(t, user, manyTasks)
			if count, err := strconv.Atoi(out); err != nil || count < 100 || count >= 5000 {
				t.Errorf("%s started %s threads, and ended with %+v", user, out, exit)
			}
		}
	})
	t.Run("CPU", func(t *testing.T) {
		g.Sh(t, spin+spin+spin)
		began, before := time.Now(), usage(t, g)
		time.Sleep(time.Second)
		// A quota is kept over periods, and a VM's monitor may have a share of its own.
		if spent, passed := usage(t, g).CPU-before.CPU, time.Since(began); spent > passed*3/2 {
			t.Errorf("a machine with one CPU used %s in %s", spent, passed)
		}
	})
	g.Expect(t, swapWord("alive"), "first")
}

// noRouteOut has the guest call a listener in the test's own sealed namespace.
func (s *suite) noRouteOut(t *testing.T) {
	lo, err := netlink.LinkByName("lo")
	check(t, err)
	outside, err := netlink.ParseAddr("198.51.100.1/32")
	check(t, err)
	check(t, netlink.AddrAdd(lo, outside))
	defer func() { check(t, netlink.AddrDel(lo, outside)) }()
	listener, err := net.ListenTCP("tcp4", nil)
	check(t, err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port

	spec := s.Spec(t, s.template)
	g := s.Ready(t, spec)
	call := func(host any) string { return fmt.Sprintf("echo hello >/dev/tcp/%s/%d", host, port) }
	for _, host := range []any{outside.IP, "127.0.0.1"} {
		if out, exit := g.Try(t, "root", call(host)); exit.Code == 0 {
			t.Errorf("the guest reached %s: %s", host, out)
		}
	}

	// With the gateway listening, the same call ends there.
	gateway, dns, err := spec.Link.Listen()
	check(t, err)
	defer gateway.Close()
	defer dns.Close()
	g.Sh(t, call(outside.IP))
	check(t, gateway.SetDeadline(time.Now().Add(s.timeout())))
	conn, err := gateway.Accept()
	check(t, err)
	defer conn.Close()
	if asked := conn.LocalAddr().(*net.TCPAddr); !asked.IP.Equal(outside.IP) || asked.Port != port {
		t.Errorf("the gateway saw a call to %s", asked)
	}
	check(t, listener.SetDeadline(time.Now().Add(50*time.Millisecond)))
	if leaked, err := listener.Accept(); err == nil {
		t.Errorf("the host got a call from %s", leaked.RemoteAddr())
	}
}
