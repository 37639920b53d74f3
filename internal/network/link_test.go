//go:build e2e

package network_test

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/network/networktest"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// elsewhere is a documentation address. Packets for it end in the link's namespace.
const elsewhere = "203.0.113.9"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newManager(t testing.TB) *network.Manager {
	m := must(network.NewManager(t.TempDir()))
	t.Cleanup(func() {
		if err := m.Sweep(nil); err != nil {
			t.Error(err)
		}
	})
	return m
}

// newGuest returns a link, and the namespace at its other end.
func newGuest(t *testing.T, m *network.Manager) (*network.Link, networktest.Namespace) {
	link := must(m.Create("a"))
	t.Cleanup(func() { link.Close() })
	return link, networktest.Guest(t, link)
}

func dialFrom(ns networktest.Namespace, source net.Addr, protocol, address string) (conn net.Conn, err error) {
	err = ns.Do(func() error {
		conn, err = (&net.Dialer{LocalAddr: source, Timeout: 20 * time.Second}).Dial(protocol, address)
		return err
	})
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(20 * time.Second))
	}
	return conn, err
}

func TestConnectionsArriveWithTheirDestination(t *testing.T) {
	link, guest := newGuest(t, newManager(t))
	if _, err := dialFrom(guest, nil, "tcp", elsewhere+":443"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("with no listener: %v, want a refusal", err)
	}
	tcp, dns, err := link.Listen()
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	defer dns.Close()
	for _, address := range []string{elsewhere + ":443", network.GatewayAddr + ":53"} {
		client := must(dialFrom(guest, nil, "tcp", address))
		server := must(tcp.Accept())
		if got := server.LocalAddr().String(); got != address {
			t.Errorf("arrived for %s, want %s", got, address)
		}
		must(server.Write([]byte("hello")))
		server.Close()
		if got := string(must(io.ReadAll(client))); got != "hello" {
			t.Errorf("read %q", got)
		}
		client.Close()
	}
}

func TestOnlyDNSFromTheGuestsAddressArrives(t *testing.T) {
	link, guest := newGuest(t, newManager(t))
	tcp, dns, err := link.Listen()
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	defer dns.Close()

	for range 20 {
		other := must(dialFrom(guest, nil, "udp", elsewhere+":123"))
		must(other.Write([]byte("x")))
		if _, err := other.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("UDP to another port: %v, want a refusal", err)
		}
		other.Close()
	}

	err = guest.Do(func() error {
		return netlink.AddrAdd(must(netlink.LinkByName("eth0")), must(netlink.ParseAddr("198.51.100.7/32")))
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, source := range []string{"198.51.100.7", network.GuestAddr} {
		conn := must(dialFrom(guest, &net.UDPAddr{IP: net.ParseIP(source)}, "udp", elsewhere+":53"))
		must(conn.Write([]byte(source)))
		conn.Close()
	}
	buf := make([]byte, 64)
	if got := string(buf[:must(dns.Read(buf))]); got != network.GuestAddr {
		t.Errorf("the first datagram to arrive was from %s", got)
	}
}

func TestLinkOutlivesItsDescriptors(t *testing.T) {
	m := newManager(t)
	link, guest := newGuest(t, m)
	var listener net.Listener
	if err := guest.Do(func() (err error) { listener, err = net.Listen("tcp4", ":8000"); return err }); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	link.Close()
	if _, err := link.Dial(t.Context(), 8000); err == nil {
		t.Error("a closed link dialled")
	}

	link = must(m.Open("a"))
	defer link.Close()
	tcp, dns, err := link.Listen()
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	defer dns.Close()
	defer must(link.Dial(t.Context(), 8000)).Close()
	conn := must(listener.Accept())
	defer conn.Close()
	if peer := conn.RemoteAddr().(*net.TCPAddr).IP.String(); peer != network.GatewayAddr {
		t.Errorf("the guest saw %s", peer)
	}

	if err := errors.Join(m.Remove("a"), m.Remove("a")); err != nil {
		t.Fatal(err)
	}
	if _, err := m.Open("a"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("open after remove: %v", err)
	}
}

func TestAttachReplacesTheGuest(t *testing.T) {
	link, _ := newGuest(t, newManager(t))
	name := must(link.AttachTap(1234, 1234))
	var tap netlink.Link
	if err := network.Enter(link.NamespacePath(), func() (err error) { tap, err = netlink.LinkByName(name); return err }); err != nil {
		t.Fatal(err)
	}
	if owner := tap.(*netlink.Tuntap).Owner; owner != 1234 || tap.Attrs().HardwareAddr.String() != network.GatewayMAC {
		t.Errorf("the tap belongs to %d and has address %s", owner, tap.Attrs().HardwareAddr)
	}
	networktest.Guest(t, link)
	if _, err := link.Dial(t.Context(), 9); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dial the new guest: %v, want its refusal", err)
	}
}

func TestSweepKeepsWhatItIsTold(t *testing.T) {
	dir := t.TempDir()
	m := must(network.NewManager(dir))
	defer m.Remove("kept") //nolint:errcheck // The directory's removal reports a failure.
	for _, id := range []string{"kept", "lost"} {
		link := must(m.Create(id))
		must(link.AttachVeth())
		link.Close()
	}
	if err := errors.Join(os.WriteFile(dir+"/half", nil, 0o600), m.Sweep(map[string]bool{"kept": true})); err != nil {
		t.Fatal(err)
	}
	if left := must(os.ReadDir(dir)); len(left) != 1 || left[0].Name() != "kept" {
		t.Errorf("left %v", left)
	}
	must(m.Open("kept")).Close()
}

func BenchmarkCreateAttachRemove(b *testing.B) {
	m := newManager(b)
	for i := 0; b.Loop(); i++ {
		link := must(m.Create(strconv.Itoa(i)))
		must(link.AttachVeth())
		if err := errors.Join(link.Close(), m.Remove(strconv.Itoa(i))); err != nil {
			b.Fatal(err)
		}
	}
}
