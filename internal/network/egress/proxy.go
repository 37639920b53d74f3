package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const maxProxyAnswer = 64 << 10

// proxyPorts holds the default port of each kind of upstream proxy.
var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080"}

// ParseProxy reads the URL of an upstream proxy.
func ParseProxy(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || proxyPorts[u.Scheme] == "" || u.Hostname() == "" {
		// The text may hold a password, so it is not quoted.
		return nil, errors.New("a proxy must be http://, https:// or socks5://[USER:PASSWORD@]HOST[:PORT]")
	}
	return u, nil
}

func (d *Dialer) dialOperatorProxy(ctx context.Context, to string) (net.Conn, error) {
	u := d.config.Proxy
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), proxyPorts[u.Scheme])))
	if err != nil {
		return nil, fmt.Errorf("reach the upstream proxy: %w", err)
	}
	password, _ := u.User.Password()
	login := sandbox.Credentials{Username: u.User.Username(), Password: password}
	switch u.Scheme {
	case "socks5":
		return tunnel(ctx, conn, to, login, askSOCKS)
	case "https":
		conn = tls.Client(conn, &tls.Config{ServerName: u.Hostname(), RootCAs: d.config.Roots})
	}
	return tunnel(ctx, conn, to, login, askConnect)
}

// tunnel asks the proxy at the other end of conn for a connection, and returns
// conn itself so that it can still be spliced. It closes conn on failure.
func tunnel(ctx context.Context, conn net.Conn, to string, login sandbox.Credentials,
	ask func(net.Conn, string, sandbox.Credentials) error,
) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := ask(conn, to, login)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("connect through the proxy: %w", err)
	}
	return conn, nil
}

// dialed is a [proxy.Dialer] whose connection is already made.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func askSOCKS(conn net.Conn, to string, login sandbox.Credentials) error {
	var auth *proxy.Auth
	if login.Username != "" {
		auth = &proxy.Auth{User: login.Username, Password: login.Password}
	}
	socks, err := proxy.SOCKS5("tcp", conn.RemoteAddr().String(), auth, dialed{conn})
	if err == nil {
		_, err = socks.Dial("tcp", to)
	}
	return err
}

func askConnect(conn net.Conn, to string, login sandbox.Credentials) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to}, Host: to, Header: http.Header{}}
	if login.Username != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+basicToken(login))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// Reading by the byte leaves in conn whatever the far host says first.
	response, err := http.ReadResponse(bufio.NewReader(byteReader{io.LimitReader(conn, maxProxyAnswer)}), request)
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %s", response.Status)
	}
	return nil
}

// byteReader reads one byte at a time.
type byteReader struct{ io.Reader }

func (r byteReader) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

func basicToken(login sandbox.Credentials) string {
	return base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))
}
