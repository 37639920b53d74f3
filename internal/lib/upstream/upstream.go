// Package upstream is the way to the services that the operator chose: a Debian
// mirror, Firecracker's releases and an S3 bucket. What a user names goes
// through the guarded dialer instead.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Route says how those services are reached. The zero value follows the environment's proxy variables.
type Route struct {
	// Proxy is an http, https or socks5 URL. Loopback, private addresses and
	// Bypass are not outside, so they are reached without it.
	Proxy  *url.URL
	Bypass []netip.Prefix
	// Roots verify certificates. The default is the host's.
	Roots *x509.CertPool
}

// Apply makes transport follow the route.
func (r Route) Apply(transport *http.Transport) {
	if r.Roots != nil {
		transport.TLSClientConfig = &tls.Config{RootCAs: r.Roots}
	}
	if r.Proxy == nil {
		return
	}
	transport.Proxy = func(request *http.Request) (*url.URL, error) {
		if r.direct(request.Context(), request.URL.Hostname()) {
			return nil, nil
		}
		return r.Proxy, nil
	}
}

// Client returns a client that follows the route.
func (r Route) Client() *http.Client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	r.Apply(transport)
	return &http.Client{Transport: transport}
}

// Environ returns the variables with which apt follows the route. It sends every host but the given ones to the proxy.
func (r Route) Environ(ctx context.Context, hosts ...string) []string {
	if r.Proxy == nil {
		return nil
	}
	proxy := *r.Proxy
	if proxy.Scheme == "socks5" {
		proxy.Scheme = "socks5h" // The only kind that apt knows.
	}
	direct := slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !r.direct(ctx, host) })
	return []string{"http_proxy=" + proxy.String(), "https_proxy=" + proxy.String(), "no_proxy=" + strings.Join(direct, ",")}
}

// direct reports whether host is reached without the proxy. A name that this host can't resolve is left to the proxy.
func (r Route) direct(ctx context.Context, host string) bool {
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		addr = addr.Unmap()
		return addr.IsLoopback() || addr.IsPrivate() || slices.ContainsFunc(r.Bypass, func(p netip.Prefix) bool { return p.Contains(addr) })
	})
}
