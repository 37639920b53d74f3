// Package networktest makes network namespaces for tests that run under testenv.Main.
package networktest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/network"
)

// Namespace is an open network namespace.
type Namespace struct {
	*os.File
}

// New makes an empty namespace, which lasts until it and its sockets are closed.
func New() (Namespace, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return Namespace{}, err
	}
	defer home.Close()
	made, err := netns.New()
	return Namespace{os.NewFile(uintptr(made), "namespace")}, errors.Join(err, netns.Set(home))
}

// Do runs f inside the namespace.
func (ns Namespace) Do(f func() error) error {
	return network.Enter(fmt.Sprintf("/proc/self/fd/%d", ns.Fd()), f)
}

// DialContext connects from inside the namespace to an address, which is not a name.
func (ns Namespace) DialContext(ctx context.Context, protocol, address string) (conn net.Conn, err error) {
	err = ns.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, protocol, address)
		return err
	})
	return conn, err
}

// Configure brings an interface of the calling thread's namespace up with addresses in CIDR form.
func Configure(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err == nil {
			address.Flags = unix.IFA_F_NODAD // Otherwise an IPv6 address drops packets for its first seconds.
			err = netlink.AddrAdd(link, address)
		}
		if err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// Guest attaches the host's own kernel to a link, in place of a sandbox.
func Guest(t testing.TB, link *network.Link) Namespace {
	t.Helper()
	path, err := link.AttachVeth()
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	guest := Namespace{file}
	err = guest.Do(func() error {
		return errors.Join(
			Configure("eth0", fmt.Sprintf("%s/%d", network.GuestAddr, network.PrefixLen)),
			netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(network.GatewayAddr)}),
		)
	})
	if err != nil {
		t.Fatal(err)
	}
	return guest
}
