package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Link is the gateway's side of one sandbox's network. Its methods are safe
// for concurrent use.
type Link struct {
	gateway namespace

	mu sync.Mutex
	// guest is the namespace that AttachVeth made, if any. It is guarded by mu.
	guest namespace
	// mountAt is where the link is to be mounted if it gets a veth, and empty once it is. It is guarded by mu.
	mountAt string
}

// NamespacePath returns a file that names the gateway's namespace, where a
// virtual machine's monitor must run to find its tap. It is good until [Link.Close].
func (l *Link) NamespacePath() string { return l.gateway.path() }

// Dial connects to a TCP port of the guest, from [GatewayAddr]. The connection
// is a [*net.TCPConn] that sends no keep-alives, so it outlasts a freeze.
func (l *Link) Dial(ctx context.Context, port int) (net.Conn, error) {
	var socket int
	err := l.gateway.do(func() (err error) {
		socket, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	if err := unix.BindToDevice(socket, gatewayInterface); err != nil {
		return nil, fmt.Errorf("no guest is attached to the link: %w", err)
	}
	// Swapping the socket in lets the dialer wait without holding a thread in the namespace.
	dialer := net.Dialer{
		KeepAlive: -1,
		Control:   control(func(fd int) error { return unix.Dup3(socket, fd, unix.O_CLOEXEC) }),
	}
	dialer.SetMultipathTCP(false)
	return dialer.DialContext(ctx, "tcp4", net.JoinHostPort(GuestAddr, strconv.Itoa(port)))
}

// Listen opens the only sockets that the guest can reach. Every TCP connection
// that the guest makes arrives at the listener, with the address that it asked
// for as its local address. Every datagram to port 53 of any address arrives at
// dns, and the answer must be sent from that address. While the sockets are
// closed, the guest is refused.
func (l *Link) Listen() (tcp *net.TCPListener, dns *net.UDPConn, err error) {
	config := net.ListenConfig{
		KeepAlive: -1,
		Control:   control(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1) }),
	}
	config.SetMultipathTCP(false)
	anyAddress := func(port uint16) string { return netip.AddrPortFrom(netip.IPv4Unspecified(), port).String() }
	err = l.gateway.do(func() error {
		listener, err := config.Listen(context.Background(), "tcp4", anyAddress(proxyPort))
		if err != nil {
			return err
		}
		packets, err := config.ListenPacket(context.Background(), "udp4", anyAddress(dnsPort))
		if err != nil {
			return errors.Join(err, listener.Close())
		}
		tcp, dns = listener.(*net.TCPListener), packets.(*net.UDPConn)
		return nil
	})
	return tcp, dns, err
}

// Close drops the link's descriptors. The link itself stays until
// [Manager.Remove], or while its monitor runs. Close may be repeated.
func (l *Link) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Nothing is written through these files, so closing them has nothing to report.
	_ = l.gateway.Close()
	_ = l.guest.Close()
	return nil
}

// control adapts f to the Control field of a dialer or a listener.
func control(f func(fd int) error) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) error {
		var failed error
		if err := raw.Control(func(fd uintptr) { failed = f(int(fd)) }); err != nil {
			return err
		}
		return failed
	}
}
