package client

import (
	"context"
	"net"
	"net/http"
	"strconv"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/lib/relay"
)

// Network returns a sandbox's network settings.
func (c *Client) Network(ctx context.Context, sandbox string) (*v1.Network, error) {
	return call[v1.Network](ctx, c, request{method: http.MethodGet, path: route("sandboxes", sandbox, "network")})
}

// UpdateNetwork changes a sandbox's network settings at once, for open connections too.
func (c *Client) UpdateNetwork(ctx context.Context, sandbox string, req v1.UpdateNetworkRequest) (*v1.Network, error) {
	return call[v1.Network](ctx, c, request{method: http.MethodPatch, path: route("sandboxes", sandbox, "network"), body: req, repeatable: true})
}

// Decisions returns a sandbox's egress log after the entry numbered after, oldest first.
func (c *Client) Decisions(ctx context.Context, sandbox string, after int64) ([]v1.Decision, error) {
	return Collect(list[v1.Decision](ctx, c, route("sandboxes", sandbox, "network", "log"), queryOf("after", strconv.FormatInt(after, 10))))
}

// HostSets returns the ready-made sets of hosts that rules can name.
func (c *Client) HostSets(ctx context.Context) ([]v1.HostSet, error) {
	return Collect(list[v1.HostSet](ctx, c, route("network", "sets"), nil))
}

// Port returns the address at which a sandbox's port is served over HTTP.
func (c *Client) Port(ctx context.Context, sandbox string, port int) (*v1.Port, error) {
	return call[v1.Port](ctx, c, request{method: http.MethodGet, path: route("sandboxes", sandbox, "ports", strconv.Itoa(port))})
}

// DialPort connects to a TCP port of a sandbox, also one bound to its loopback.
// ctx covers only the connecting. The connection has a CloseWrite method, and
// a read deadline has no effect on it.
func (c *Client) DialPort(ctx context.Context, sandbox string, port int) (net.Conn, error) {
	socket, err := c.dialWebSocket(ctx, request{path: route("sandboxes", sandbox, "ports", strconv.Itoa(port), "tunnel")}, v1.ProtocolTunnel)
	if err != nil {
		return nil, err
	}
	return relay.WebSocket(socket), nil
}
