package peer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/brig-sandbox/brig/internal/lib/relay"
)

// Accept answers a [Stream]. The connection is the handler's until ctx ends or the handler returns.
// It carries the caller's next call if the handler reads [ErrCallEnded] and leaves it open.
type Accept[Out any] func(ctx context.Context, out Out) (net.Conn, error)

// StreamFunc answers a [Stream]. What it returns after accepting goes nowhere.
type StreamFunc[In, Out any] func(context.Context, In, Accept[Out]) error

// Handle makes serve answer the call.
func (s Stream[In, Out]) Handle(routes Routes, serve StreamFunc[In, Out]) {
	routes.add(string(s), func(w http.ResponseWriter, r *http.Request) error {
		in, err := readArgument[In](r)
		if err != nil {
			return err
		}
		protocol := chooseProtocol(r.Header.Get("Upgrade"))
		var (
			conn    net.Conn
			call    *callConn
			unwatch func() bool
		)
		err = serve(r.Context(), in, func(ctx context.Context, out Out) (net.Conn, error) {
			hijacked, err := switchProtocols(w, protocol, out)
			if hijacked == nil {
				return nil, err
			}
			conn = hijacked
			unwatch = context.AfterFunc(ctx, func() { relay.Abort(hijacked) })
			if protocol == rawProtocol {
				return conn, err
			}
			call = &callConn{frames: newFramedConn(conn, bufio.NewReader(conn))}
			return call, err
		})
		if conn == nil {
			return err
		}
		defer conn.Close()
		if unwatch() && call != nil && call.endedCleanly() {
			serve.serveLaterCalls(r.Context(), call.frames, routes.server)
		}
		return nil
	})
}

func chooseProtocol(offer string) string {
	for protocol := range strings.SplitSeq(offer, ",") {
		if strings.TrimSpace(protocol) == framedProtocol {
			return framedProtocol
		}
	}
	return rawProtocol
}

// switchProtocols takes the connection from the HTTP server. If it returns one, with an error or not, the caller closes it.
func switchProtocols(w http.ResponseWriter, protocol string, result any) (net.Conn, error) {
	value, err := encodeValue(result)
	if err != nil {
		return nil, err
	}
	// The caller sends nothing before the answer, so the server's buffer is empty.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	_, err = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n\r\n", protocol, valueHeader, value)
	return conn, err
}

// endedCleanly detaches the call, and reports whether the connection awaits the caller's next.
func (c *callConn) endedCleanly() bool {
	intact, ended := c.detach()
	return intact && ended
}

// serveLaterCalls answers the calls on a connection until one ends it, it stays idle or ctx ends.
func (serve StreamFunc[In, Out]) serveLaterCalls(ctx context.Context, frames *framedConn, server *Server) {
	defer context.AfterFunc(ctx, func() { relay.Abort(frames.conn) })()
	for {
		request, err := readOpen[In](frames)
		if err != nil {
			return
		}
		if reusable := serve.serveCall(ctx, frames, server, request); !reusable {
			return
		}
	}
}

// readOpen waits for the next call, and acknowledges it.
func readOpen[In any](frames *framedConn) (request opening[In], err error) {
	// The caller closes an idle connection first.
	if err := frames.conn.SetDeadline(time.Now().Add(2 * idleTimeout)); err != nil {
		return request, err
	}
	kind, payload, err := frames.read()
	if err != nil {
		return request, err
	}
	if kind != frameOpen {
		return request, errors.New("a call that does not begin with its opening")
	}
	if err := json.Unmarshal(payload, &request); err != nil {
		return request, err
	}
	if err := frames.conn.SetDeadline(time.Time{}); err != nil {
		return request, err
	}
	return request, frames.write(frameAck, nil)
}

func (serve StreamFunc[In, Out]) serveCall(connCtx context.Context, frames *framedConn, server *Server, request opening[In]) (reusable bool) {
	// The call joins its own caller's trace, and not that of the connection's first call.
	ctx, cancel := context.WithCancel(propagation.TraceContext{}.Extract(context.Background(), request.Trace))
	defer cancel()
	defer context.AfterFunc(connCtx, cancel)()
	frames.onHangUp(cancel)

	var (
		call    *callConn
		unwatch func() bool
	)
	err := serve(ctx, request.Argument, func(ctx context.Context, out Out) (net.Conn, error) {
		call = &callConn{frames: frames}
		unwatch = context.AfterFunc(ctx, func() { relay.Abort(frames.conn) })
		return call, frames.writeJSON(frameAccepted, out)
	})
	switch {
	case call != nil:
		return unwatch() && call.endedCleanly()
	case err == nil || ctx.Err() != nil:
		// The end of the connection tells the caller to try again.
		return false
	default:
		return frames.writeJSON(frameRefused, server.failureOf(err)) == nil
	}
}
