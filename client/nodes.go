package client

import (
	"context"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Nodes describes the hosts that run sandboxes. It needs an admin key.
func (c *Client) Nodes(ctx context.Context) ([]v1.Node, error) {
	return Collect(list[v1.Node](ctx, c, route("nodes"), nil))
}

// DrainNode suspends all of a node's sandboxes, and closes it to new ones until
// UndrainNode or its next start. It needs an admin key.
func (c *Client) DrainNode(ctx context.Context, node string) (*v1.Node, error) {
	return call[v1.Node](ctx, c, request{method: http.MethodPut, path: route("nodes", node, "drain"), repeatable: true})
}

// UndrainNode opens a node again, which resumes what the drain suspended.
func (c *Client) UndrainNode(ctx context.Context, node string) (*v1.Node, error) {
	return call[v1.Node](ctx, c, request{method: http.MethodDelete, path: route("nodes", node, "drain"), repeatable: true})
}
