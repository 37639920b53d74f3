package egress

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/lib/relay"
)

// freeHeaderBytes is the memory that a header may take without counting against its sandbox's budget.
const freeHeaderBytes = 32 << 10

// headerExpansion is the most memory that a byte of a header can take, once parsed.
const headerExpansion = 16

// openAccount returns a context whose memory is the port's sandbox's.
func (p *Port) openAccount(ctx context.Context) (context.Context, func()) {
	rules := p.rules.Load()
	return p.gateway.Memory.Open(ctx, rules.team, rules.sandboxID)
}

// coverHeader accounts for a header's memory until the account is released.
func coverHeader(account context.Context, bytes int64) error {
	if _, err := budget.Cover(account, bytes-freeHeaderBytes); err != nil {
		return &refusal{rule: "memory limit", reason: "the sandbox's open requests have too many large headers"}
	}
	return nil
}

// guestConn is a guest's side of a session that is served as HTTP.
type guestConn struct {
	*stream
	session *session
	account context.Context

	requests atomic.Int32
	// unparsed counts the bytes read while no request was in progress, which are a header's.
	unparsed atomic.Int64
}

func (c *guestConn) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	if c.requests.Load() == 0 && coverHeader(c.account, headerExpansion*c.unparsed.Add(int64(n))) != nil {
		c.session.cut()
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *guestConn) beginRequest() {
	c.requests.Add(1)
	budget.Release(c.account, headerExpansion*c.unparsed.Swap(0))
}

// endRequest cuts the session, unless the connection can go on or end cleanly.
func (c *guestConn) endRequest(intact bool) {
	c.requests.Add(-1)
	if !intact {
		c.session.cut()
	}
}

// Close resets a connection that has been cut.
func (c *guestConn) Close() error {
	defer c.session.cut()
	if c.session.ctx.Err() != nil {
		relay.Abort(c.stream)
		return nil
	}
	return relay.Close(c.stream)
}

// CloseWrite passes on the end of a stream only if that is whole.
func (c *guestConn) CloseWrite() error {
	if c.session.ctx.Err() != nil {
		return c.Close()
	}
	return c.stream.CloseWrite()
}
