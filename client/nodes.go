package client

import (
	"context"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Nodes describes the hosts that run sandboxes. It needs an admin key.
func (c *Client) Nodes(ctx context.Context) ([]v1.Node, error) {
	return Collect(list[v1.Node](ctx, c, route("nodes"), nil))
}
