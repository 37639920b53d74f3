package guestboot

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/network/linkaddr"
)

const linkName = "eth0"

// bringUpLinks configures loopback and the link to the gateway. It uses
// ioctls, because a netlink library would double the agent's size.
func bringUpLinks() error {
	// The link carries no IPv6. The setting is missing where the kernel has none.
	if err := sysctl("net/ipv6/conf/"+linkName+"/disable_ipv6", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	sock, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(sock)

	const mask = ^uint32(1<<(32-linkaddr.PrefixLen) - 1)
	up := func(r *unix.Ifreq) error { r.SetUint16(unix.IFF_UP | unix.IFF_MULTICAST); return nil }
	for _, setting := range []struct {
		link    string
		request uint
		fill    func(*unix.Ifreq) error
	}{
		{"lo", unix.SIOCSIFFLAGS, up},
		{linkName, unix.SIOCSIFMTU, func(r *unix.Ifreq) error { r.SetUint32(linkaddr.MTU); return nil }},
		{linkName, unix.SIOCSIFADDR, func(r *unix.Ifreq) error {
			return r.SetInet4Addr(netip.MustParseAddr(linkaddr.GuestAddr).AsSlice())
		}},
		{linkName, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error {
			return r.SetInet4Addr([]byte{byte(mask >> 24), byte(mask >> 16 & 0xff), byte(mask >> 8 & 0xff), byte(mask & 0xff)})
		}},
		{linkName, unix.SIOCSIFFLAGS, up},
	} {
		r, err := unix.NewIfreq(setting.link)
		if err == nil {
			err = setting.fill(r)
		}
		if err == nil {
			err = unix.IoctlIfreq(sock, setting.request, r)
		}
		if err != nil {
			return fmt.Errorf("configure %s: %w", setting.link, err)
		}
	}
	return addDefaultRoute(sock)
}

func addDefaultRoute(sock int) error {
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := struct { // struct rtentry
		_                          uintptr
		destination, gateway, mask unix.RawSockaddrInet4
		flags                      uint16
		_                          [7]uintptr
	}{
		destination: anywhere,
		gateway:     unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: netip.MustParseAddr(linkaddr.GatewayAddr).As4()},
		mask:        anywhere,
		flags:       unix.RTF_UP | unix.RTF_GATEWAY,
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(sock), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
		return fmt.Errorf("add the default route: %w", errno)
	}
	return nil
}
