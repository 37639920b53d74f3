package agent

import (
	"context"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// Rehearse does ahead of time the work that makes a restored machine's first
// command slower than its second. It leaves no command on record, and fails in an image with no bash.
func (c *Client) Rehearse(ctx context.Context) error {
	return c.do(ctx, request{op: wire.OpRehearse, use: Use{Resumable: true}}, nil)
}
