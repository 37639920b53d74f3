// Package client is the Go client of brig's native API.
//
// A failure that the server reported is a [*v1.Error]; test it with [v1.CodeOf].
// Requests that are safe to repeat are retried, and streams are re-attached,
// across a dropped connection or a restart of the server.
//
// A sandbox argument is a sandbox's id, its name, or the first six or more characters of its id.
package client

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

// DefaultURL is where a server listens unless told otherwise.
const DefaultURL = "http://127.0.0.1:7070"

// DefaultRetryWindow is how long a client keeps trying a server that has gone away.
const DefaultRetryWindow = time.Minute

// Client calls one server. It is safe for concurrent use.
type Client struct {
	url         string
	key         string
	http        *http.Client
	transport   *http.Transport
	retryWindow time.Duration
	// reached is set once the server has answered. Until then a refused
	// connection means a wrong address rather than a restart, and fails at once.
	reached atomic.Bool
}

// Option changes a default of [New].
type Option func(*Client)

// WithHTTPClient sends requests through h. Its Timeout would cut streams short:
// leave it zero and use contexts.
func WithHTTPClient(h *http.Client) Option { return func(c *Client) { c.http = h } }

// WithRetryWindow replaces [DefaultRetryWindow]. Zero turns retries off.
func WithRetryWindow(d time.Duration) Option { return func(c *Client) { c.retryWindow = d } }

// WithTraffic tells count of the bytes of every read from the server and write to it, from any goroutine. It has no effect beside [WithHTTPClient].
func WithTraffic(count func(bytes int)) Option {
	return func(c *Client) {
		c.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return countedConn{conn, count}, nil
		}
	}
}

type countedConn struct {
	net.Conn
	count func(int)
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.count(n)
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.count(n)
	return n, err
}

// New returns a client of the server at serverURL. The key is an API key or a sandbox's token.
func New(serverURL, key string, options ...Option) (*Client, error) {
	serverURL = strings.TrimSpace(serverURL)
	if !strings.Contains(serverURL, "://") {
		serverURL = "http://" + serverURL
	}
	parsed, err := url.Parse(serverURL)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, fmt.Errorf("%q is not a server's address: write it like %s", serverURL, DefaultURL)
	}
	c := &Client{
		url:         strings.TrimRight(parsed.String(), "/"),
		key:         strings.TrimSpace(key),
		retryWindow: DefaultRetryWindow,
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: 128,
			IdleConnTimeout:     time.Minute,
			TLSHandshakeTimeout: 30 * time.Second,
		},
	}
	c.http = &http.Client{Transport: c.transport}
	for _, option := range options {
		option(c)
	}
	return c, nil
}

// FromEnv returns a client of the server at BRIG_URL, or [DefaultURL], with the key BRIG_API_KEY.
func FromEnv(options ...Option) (*Client, error) {
	return New(cmp.Or(os.Getenv("BRIG_URL"), DefaultURL), os.Getenv("BRIG_API_KEY"), options...)
}

// URL returns the server's address.
func (c *Client) URL() string { return c.url }

// Close closes the idle connections. The client stays usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }
