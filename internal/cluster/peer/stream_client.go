package peer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Conn is a connection that is held for one call.
type Conn interface {
	net.Conn
	// Release gives the connection back, once. It is reusable if both sides have said all of the call.
	Release(reusable bool)
}

// errStale means that an idle connection turned out to be of no use. Nothing is known of its node.
var errStale = errors.New("the idle connection is stale")

// Open makes the call on a connection of its own. The call must be safe to repeat: it
// fails with [sandbox.ErrNotHere] whenever the connection does. ctx covers only the opening.
func (s Stream[In, Out]) Open(ctx context.Context, to Target, in In) (Out, net.Conn, error) {
	return s.upgrade(ctx, to, in, rawProtocol)
}

// Acquire is Open on a connection that an earlier call released, if there is one.
// A node that is too old for that gets a new connection for each call.
func (s Stream[In, Out]) Acquire(ctx context.Context, to Target, in In) (Out, Conn, error) {
	key := poolKey{to.Node, to.Address, string(s)}
	for {
		frames := to.Client.streams.take(key)
		if frames == nil {
			return s.upgrade(ctx, to, in, framedProtocol+", "+rawProtocol)
		}
		out, conn, err := s.reopen(ctx, to, in, frames)
		if !errors.Is(err, errStale) {
			return out, conn, err
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The node is silent, and each of its other connections would take as long to fail.
			to.Client.streams.drop(key)
		}
	}
}

// upgrade makes the call on a new connection, in one of the offered protocols.
func (s Stream[In, Out]) upgrade(ctx context.Context, to Target, in In, offer string) (out Out, _ Conn, err error) {
	argument, err := json.Marshal(in)
	if err != nil {
		return out, nil, err
	}
	request, err := to.newRequest(ctx, string(s), bytes.NewReader(argument))
	if err != nil {
		return out, nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", offer)

	dialed, err := to.Client.dial(ctx, "tcp", to.Address)
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return out, nil, err
	}
	conn := &rawConn{Conn: dialed, unwatch: context.AfterFunc(to.Alive, func() { relay.Abort(dialed) })}
	reader := bufio.NewReader(conn)
	unwatch := context.AfterFunc(ctx, func() { relay.Abort(dialed) })
	protocol, err := to.exchangeUpgrade(request, conn, reader, &out)
	if !unwatch() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return out, nil, err
	}
	if protocol == framedProtocol {
		return out, s.pooled(to, newFramedConn(conn, reader)), nil
	}
	return out, conn, nil
}

// exchangeUpgrade decodes the call's result into out, and returns the protocol that the node chose.
func (t Target) exchangeUpgrade(request *http.Request, conn net.Conn, reader *bufio.Reader, out any) (protocol string, err error) {
	if err := request.Write(conn); err != nil {
		return "", errors.Join(sandbox.ErrNotHere, err)
	}
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return "", errors.Join(sandbox.ErrNotHere, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return "", t.readFailure(response)
	}
	return response.Header.Get("Upgrade"), decodeValue(response.Header.Get(valueHeader), out)
}

// reopen makes the call on an idle connection. It fails with errStale if the node never took the call.
func (s Stream[In, Out]) reopen(ctx context.Context, to Target, in In, frames *framedConn) (out Out, _ Conn, err error) {
	request := opening[In]{Argument: in, Trace: propagation.MapCarrier{}}
	propagation.TraceContext{}.Inject(ctx, request.Trace)
	unwatch := context.AfterFunc(ctx, func() { frames.conn.Close() })
	refusal, err := exchangeOpen(frames, request, &out)
	if !unwatch() {
		err = ctx.Err()
	}
	if err != nil {
		frames.conn.Close()
		return out, nil, err
	}
	conn := s.pooled(to, frames)
	if refusal != nil {
		conn.pool.put(conn.key, frames)
		return out, nil, refusal.from(to.Node)
	}
	return out, conn, nil
}

// exchangeOpen decodes the call's result into out, unless the node refuses the call.
func exchangeOpen(frames *framedConn, request, out any) (refusal *Failure, err error) {
	if err := sendOpen(frames, request); err != nil {
		return nil, errors.Join(errStale, err)
	}
	// The node may take as long as waking a sandbox does.
	kind, payload, err := frames.read()
	switch {
	case err != nil:
		return nil, errors.Join(sandbox.ErrNotHere, err)
	case kind == frameAccepted:
		return nil, json.Unmarshal(payload, out)
	case kind == frameRefused:
		refusal = new(Failure)
		return refusal, json.Unmarshal(payload, refusal)
	default:
		return nil, fmt.Errorf("a frame of kind %d in place of an answer", kind)
	}
}

// sendOpen returns once the node has acknowledged the request.
func sendOpen(frames *framedConn, request any) error {
	if err := frames.conn.SetDeadline(time.Now().Add(dialTimeout)); err != nil {
		return err
	}
	if err := frames.writeJSON(frameOpen, request); err != nil {
		return err
	}
	kind, _, err := frames.read()
	if err != nil {
		return err
	}
	if kind != frameAck {
		return errors.New("the last call's data went on after its end")
	}
	return frames.conn.SetDeadline(time.Time{})
}

func (s Stream[In, Out]) pooled(to Target, frames *framedConn) *pooledConn {
	return &pooledConn{callConn: callConn{frames: frames}, pool: &to.Client.streams, key: poolKey{to.Node, to.Address, string(s)}}
}

// pooledConn is a call whose connection can carry others.
type pooledConn struct {
	callConn
	pool *streamPool
	key  poolKey
}

func (c *pooledConn) Release(reusable bool) {
	intact, _ := c.detach()
	if !reusable || !intact || c.sendEnd() != nil {
		c.frames.conn.Close()
		return
	}
	c.pool.put(c.key, c.frames)
}

func (c *pooledConn) sendEnd() error {
	if err := c.frames.conn.SetWriteDeadline(time.Now().Add(dialTimeout)); err != nil {
		return err
	}
	return c.frames.write(frameEnd, nil)
}

// rawConn is a TLS connection that is aborted when its node is lost.
type rawConn struct {
	net.Conn
	unwatch func() bool
}

func (c *rawConn) Release(bool) { c.Close() }

func (c *rawConn) Close() error {
	c.unwatch()
	return closeNow(c.Conn)
}

// closeNow closes conn without the closing message of TLS, for which it could have to wait.
func closeNow(conn net.Conn) error {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn().Close()
	}
	return conn.Close()
}
