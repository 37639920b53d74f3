// Package egress makes every connection that leaves the host for a user. The
// [Gateway] carries a sandbox's traffic as far as its policy allows. The
// [Dialer] keeps that traffic, and the server's own image pulls and webhooks,
// away from the host and from private networks.
package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	dialTimeout = 30 * time.Second
	// attemptTimeout bounds a connection to one address while others are left to try.
	attemptTimeout = 4 * time.Second
)

// DialerConfig is the operator's settings. The zero value opens only the public internet.
type DialerConfig struct {
	// AllowPrivate are the private ranges that are open. An address of the host
	// is open only if it is listed by itself, and loopback never to sandboxes.
	AllowPrivate []netip.Prefix
	// ServerAllowPrivate are open to the server's own connections alone.
	ServerAllowPrivate []netip.Prefix
	// DNS are the upstream resolvers. The default is the host's.
	DNS []netip.AddrPort
	// Proxy is an http, https or socks5 URL. It is given addresses, never names.
	Proxy *url.URL
	// ProxyBypass are the ranges, besides loopback, that are reached without Proxy.
	ProxyBypass []netip.Prefix
	// Roots verify upstream certificates. The default is the host's.
	Roots *x509.CertPool
	// Permit, if set, is asked before each connection, DNS query, read and write.
	Permit func() error
}

// Dialer connects only to addresses that it has checked. It resolves names
// itself and dials the very address that passed, so DNS can't redirect it.
type Dialer struct {
	config  DialerConfig
	apiPort atomic.Int32
}

// NewDialer returns a dialer with the given settings.
func NewDialer(config DialerConfig) *Dialer { return &Dialer{config: config} }

// CloseAPIPort closes a port on all of the host's addresses, even opened ones.
func (d *Dialer) CloseAPIPort(port int) { d.apiPort.Store(int32(port)) }

// DialContext makes a TCP connection on the server's behalf. A closed address
// is a [sandbox.Error] with [sandbox.CodeForbidden].
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" {
		return nil, net.UnknownNetworkError(network)
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	addrs, err := d.systemResolver().LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	open, err := filterAllowed(addrs, func(addr netip.Addr) error { return d.checkServer(netip.AddrPortFrom(addr, uint16(port))) })
	if closed, ok := errors.AsType[*sandbox.Error](err); ok {
		closed.Message = fmt.Sprintf("can't connect to %s: %s", address, closed.Message)
	}
	if err != nil {
		return nil, err
	}
	return d.dialChecked(ctx, open, uint16(port))
}

// Transport returns a new HTTP transport that connects through d, redirects included.
func (d *Dialer) Transport() *http.Transport {
	return &http.Transport{
		DialContext:         d.DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: d.config.Roots},
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
	}
}

func (d *Dialer) systemResolver() *net.Resolver {
	if len(d.config.DNS) == 0 {
		return net.DefaultResolver
	}
	var attempts atomic.Uint32
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		server := d.config.DNS[int(attempts.Add(1)-1)%len(d.config.DNS)]
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
}

func (d *Dialer) permit() error {
	if d.config.Permit == nil {
		return nil
	}
	return d.config.Permit()
}

// filterAllowed returns the addresses that pass check, or the first error if none does.
func filterAllowed(addrs []netip.Addr, check func(netip.Addr) error) (open []netip.Addr, first error) {
	for _, addr := range addrs {
		if err := check(addr); err == nil {
			open = append(open, addr.Unmap())
		} else if first == nil {
			first = err
		}
	}
	if len(open) > 0 {
		return open, nil
	}
	return nil, first
}

// dialChecked connects to the first of addrs that answers. All have passed the guard.
func (d *Dialer) dialChecked(ctx context.Context, addrs []netip.Addr, port uint16) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for i, addr := range addrs {
		if err := d.permit(); err != nil {
			return nil, err
		}
		timeout := attemptTimeout
		if i == len(addrs)-1 {
			timeout = dialTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		to := netip.AddrPortFrom(addr, port).String()
		if d.config.Proxy == nil || addr.IsLoopback() || within(d.config.ProxyBypass, addr) {
			conn, err = new(net.Dialer).DialContext(attempt, "tcp", to)
		} else {
			conn, err = d.dialOperatorProxy(attempt, to)
		}
		cancel()
		if err == nil {
			return relay.Guard(conn, d.config.Permit), nil
		}
	}
	return nil, err
}
