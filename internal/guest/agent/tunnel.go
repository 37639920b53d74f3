package agent

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// Dial connects to a TCP port of the sandbox from inside it, so that servers
// bound to its loopback are reached too. It fails with port_closed if nothing
// listens, and with forbidden for the agent's port. ctx covers only the
// connecting. The connection has a CloseWrite method. A snapshot does not wait
// for it, and may break it.
func (c *Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, invalid("there is no port %d", port)
	}
	return c.tunnel(ctx, &request{op: wire.OpDial, args: wire.Dial{Port: port}, use: repeatable})
}

// DialSocket is Dial for a Unix socket, and also returns the sandbox's
// generation. Given that generation it replaces a broken connection: it then
// wakes nothing, and fails with rewound if the generation has changed.
func (c *Client) DialSocket(ctx context.Context, path string, generation int64) (net.Conn, int64, error) {
	req := request{op: wire.OpDial, args: wire.Dial{Socket: path}, use: Use{Wake: generation == 0, Resumable: true}, generation: generation}
	conn, err := c.tunnel(ctx, &req)
	return conn, req.generation, err
}

// Explain turns the failure of a service in a sandbox into what a caller may be told, as it is done for the agent's own.
func Explain(ctx context.Context, err error) error { return explain(ctx, err) }

func (c *Client) tunnel(ctx context.Context, req *request) (net.Conn, error) {
	k, err := c.open(ctx, req, nil)
	if err != nil {
		return nil, err
	}
	if !k.unwatch() {
		k.finish(false)
		return nil, ctx.Err()
	}
	_ = k.raw.SetDeadline(time.Time{})
	return &tunnel{Conn: k.raw, call: k, in: k.DataReader(), out: k.DataWriter()}, nil
}

// tunnel carries its bytes in frames, which tell a half-close from a break.
type tunnel struct {
	net.Conn
	call *call

	readMu sync.Mutex
	in     *wire.DataReader

	writeMu sync.Mutex
	out     *wire.DataWriter
}

func (t *tunnel) Read(p []byte) (int, error) {
	t.readMu.Lock()
	defer t.readMu.Unlock()
	return t.in.Read(p)
}

func (t *tunnel) Write(p []byte) (int, error) {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	n, err := t.out.Write(p)
	if err == nil {
		err = t.out.Flush()
	}
	return n, err
}

// CloseWrite tells the other end that no more will be written.
func (t *tunnel) CloseWrite() error {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	return t.out.Close()
}

func (t *tunnel) Close() error {
	t.call.finish(false)
	return nil
}
