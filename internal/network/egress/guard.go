package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

var (
	// sealedRanges stay closed whatever the operator opens: the clouds' metadata
	// and credential services, sandboxes' own links, and what is not one host.
	sealedRanges = prefixes(
		"169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "169.254.0.23/32",
		"100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/64", "fd20:ce::254/128",
		"0.0.0.0/8", "192.0.0.0/24", "224.0.0.0/4", "255.255.255.255/32", "::/128", "ff00::/8")
	// privateRanges are the other addresses that are not on the public internet,
	// or that stand for an IPv4 address which might not be.
	privateRanges = prefixes(
		"10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
		"192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24",
		"203.0.113.0/24", "240.0.0.0/4", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20")
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

func within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// canonical returns the one spelling of an address that the guard judges.
func canonical(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr
}

// checkSandbox returns why no sandbox may connect to an address, or nil. A
// port of zero asks whether any port is open.
func (d *Dialer) checkSandbox(to netip.AddrPort) error { return d.check(to, false) }

// checkServer is like checkSandbox, for the server's own connections.
func (d *Dialer) checkServer(to netip.AddrPort) error { return d.check(to, true) }

func (d *Dialer) check(to netip.AddrPort, forServer bool) error {
	addr := canonical(to.Addr())
	closed := func(what string) *sandbox.Error {
		return sandbox.Errorf(sandbox.CodeForbidden, "the address is closed: it is %s", what)
	}
	if !addr.IsValid() || within(sealedRanges, addr) {
		return closed("a metadata or reserved address")
	}
	own, err := isOwnAddress(addr)
	if err != nil {
		return err
	}
	if own && to.Port() != 0 && int32(to.Port()) == d.apiPort.Load() {
		return closed("brig's own API")
	}

	opened, flag := within(d.config.AllowPrivate, addr), "--egress-allow-private"
	if forServer {
		if within(d.config.ServerAllowPrivate, addr) || opened && addr.IsLoopback() {
			return nil
		}
		flag = "--server-allow-private"
	}
	switch {
	case addr.IsLoopback() && !forServer:
		return closed("the host's loopback")
	case own && !slices.Contains(d.config.AllowPrivate, netip.PrefixFrom(addr, addr.BitLen())):
		return closed("the host's own").WithHint("The operator can open it by naming that one address in %s.", flag)
	case !opened && (within(privateRanges, addr) || addr.Is6() && !globalIPv6.Contains(addr)):
		return closed("in a private range").WithHint("The operator can open the range with %s.", flag)
	}
	return nil
}

// isOwnAddress asks the kernel each time, since a host's addresses change.
func isOwnAddress(addr netip.Addr) (bool, error) {
	if addr.IsLoopback() {
		return true, nil
	}
	routes, err := netlink.RouteGet(addr.AsSlice())
	// These are how the kernel reports a missing, prohibited or black-holed route.
	for _, noRoute := range []error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL, unix.EOPNOTSUPP} {
		if errors.Is(err, noRoute) {
			return false, nil
		}
	}
	if err != nil {
		return false, fmt.Errorf("look up a route: %w", err)
	}
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Type != unix.RTN_UNICAST }), nil
}
