package network

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	guestInterface = "eth0"
	// vethIndex differs from the peer's index. The kernel may take a second to
	// notice the carrier of a pair whose ends have the same one.
	vethIndex = 100
)

// endpoint is one end of a link.
type endpoint struct {
	ip  net.IP
	mac net.HardwareAddr
}

var (
	gatewayEnd = newEndpoint(GatewayAddr, GatewayMAC)
	guestEnd   = newEndpoint(GuestAddr, GuestMAC)
)

func newEndpoint(ip, mac string) endpoint {
	hardware, err := net.ParseMAC(mac)
	if err != nil {
		panic(err)
	}
	return endpoint{ip: net.ParseIP(ip).To4(), mac: hardware}
}

// AttachVeth makes a namespace for the guest, in which lo and eth0 are up with
// their addresses, the default route and the gateway as a static neighbour. It
// replaces whatever was attached before.
//
// The namespace costs no mount: the path is a descriptor of this process, good
// until [Link.Close]. From then on the processes inside keep it alive.
func (l *Link) AttachVeth() (guestNamespacePath string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var inside *netlink.Handle
	guest, err := newNamespace(func() (err error) {
		inside, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if inside != nil {
		defer inside.Close()
	}
	if err != nil {
		return "", fmt.Errorf("attach a veth: %w", err)
	}
	err = l.attach(func(handle *netlink.Handle) error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.Index, attrs.NumTxQueues, attrs.NumRxQueues = gatewayInterface, vethIndex, 1, 1
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerNamespace = guestInterface, netlink.NsFd(guest.Fd())
		return handle.LinkAdd(veth)
	})
	if err == nil {
		err = configureGuest(inside)
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("attach a veth: %w", err), guest.Close())
	}
	l.guest = guest
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), guest.Fd()), nil
}

// AttachTap makes a tap in the namespace at [Link.NamespacePath], which the
// given user may open with IFF_TAP, IFF_NO_PI and IFF_VNET_HDR. It replaces
// whatever was attached before. The guest must take [GuestMAC] and [GuestAddr].
func (l *Link) AttachTap(uid, gid int) (tapName string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.attach(func(*netlink.Handle) error { return createTap(uid, gid) }); err != nil {
		return "", fmt.Errorf("attach a tap: %w", err)
	}
	return gatewayInterface, nil
}

// attach replaces the gateway's interface with the one that create makes.
// The caller holds l.mu.
func (l *Link) attach(create func(*netlink.Handle) error) error {
	return l.gateway.do(func() error {
		handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		defer handle.Close()
		if old, err := handle.LinkByName(gatewayInterface); err == nil {
			if err := handle.LinkDel(old); err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
		}
		_ = l.guest.Close()
		if err := create(handle); err != nil {
			return err
		}
		return configureEnd(handle, gatewayInterface, gatewayEnd, guestEnd)
	})
}

func createTap(uid, gid int) error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun: %w", err)
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(gatewayInterface)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	return errors.Join(
		unix.IoctlSetInt(fd, unix.TUNSETOWNER, uid),
		unix.IoctlSetInt(fd, unix.TUNSETGROUP, gid),
		unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1),
	)
}

func configureGuest(handle *netlink.Handle) error {
	if err := handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return err
	}
	if err := configureEnd(handle, guestInterface, guestEnd, gatewayEnd); err != nil {
		return err
	}
	return handle.RouteAdd(&netlink.Route{Gw: gatewayEnd.ip})
}

// configureEnd brings an interface up. Its neighbour is static, because the
// host's table of learnt ones is shared by all namespaces and holds about a thousand.
func configureEnd(handle *netlink.Handle, name string, self, peer endpoint) error {
	link, err := handle.LinkByName(name)
	if err != nil {
		return err
	}
	return errors.Join(
		handle.LinkSetHardwareAddr(link, self.mac),
		handle.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: self.ip, Mask: net.CIDRMask(PrefixLen, 32)}}),
		handle.LinkSetUp(link),
		handle.NeighSet(&netlink.Neigh{
			LinkIndex:    link.Attrs().Index,
			State:        netlink.NUD_PERMANENT,
			IP:           peer.ip,
			HardwareAddr: peer.mac,
		}),
	)
}
