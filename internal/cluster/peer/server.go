package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Server answers the calls that are meant for one node.
type Server struct {
	node     string
	handlers map[string]handler
}

type handler struct {
	caller Role
	serve  func(http.ResponseWriter, *http.Request) error
}

// NewServer returns a server with no calls.
func NewServer(node string) *Server { return &Server{node, map[string]handler{}} }

// Routes adds the calls that one role may make.
type Routes struct {
	server *Server
	caller Role
}

// For returns the routes of a role. All are added before the server is used.
func (s *Server) For(caller Role) Routes { return Routes{s, caller} }

func (r Routes) add(name string, serve func(http.ResponseWriter, *http.Request) error) {
	r.server.handlers[pathPrefix+name] = handler{r.caller, serve}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	switch h, known := s.handlers[r.URL.Path]; {
	case r.Header.Get(nodeHeader) != s.node:
		err = sandbox.ErrNotHere
	case !known:
		err = sandbox.Errorf(sandbox.CodeUnavailable, "a node runs an older brig, which can't do this").WithHint("Try again after the upgrade.")
	case r.TLS == nil || len(r.TLS.VerifiedChains) == 0 || r.TLS.VerifiedChains[0][0].VerifyHostname(string(h.caller)) != nil:
		err = fmt.Errorf("only %s may call %s", h.caller, r.URL.Path)
	default:
		err = h.serve(w, r.WithContext(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))))
	}
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		_ = json.NewEncoder(w).Encode(FailureOf(err)) // The caller may have gone.
	}
}

// argument reads the whole body, so that the request's context ends if the caller goes.
func argument[In any](r *http.Request) (in In, err error) {
	err = decodeInto(&in)(r.Body)
	return in, err
}

// Handle makes serve answer the call.
func (c Call[In, Out]) Handle(routes Routes, serve func(context.Context, In) (Out, error)) {
	routes.add(string(c), func(w http.ResponseWriter, r *http.Request) error {
		in, err := argument[In](r)
		if err != nil {
			return err
		}
		out, err := serve(r.Context(), in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	})
}

// Content is what an [Upload] carries.
type Content struct {
	io.Reader
	// Interrupt makes the read in progress fail, and all that follow.
	Interrupt func()
}

// Handle makes serve answer the call.
func (u Upload[In, Out]) Handle(routes Routes, serve func(context.Context, In, Content) (Out, error)) {
	routes.add(string(u), func(w http.ResponseWriter, r *http.Request) error {
		var in In
		if err := decodeValue(r.Header.Get(valueHeader), &in); err != nil {
			return err
		}
		out, err := serve(r.Context(), in, Content{r.Body, func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) }})
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	})
}

// Handle makes serve answer the call. A failure after begin breaks the connection.
func (d Download[In]) Handle(routes Routes, serve func(ctx context.Context, in In, begin func() io.Writer) error) {
	routes.add(string(d), func(w http.ResponseWriter, r *http.Request) error {
		in, err := argument[In](r)
		if err != nil {
			return err
		}
		began := false
		err = serve(r.Context(), in, func() io.Writer {
			began = true
			return w
		})
		if err != nil && began {
			panic(http.ErrAbortHandler)
		}
		return err
	})
}

// Accept answers a [Stream]. The connection lasts until ctx ends or the handler returns.
type Accept[Out any] func(ctx context.Context, out Out) (net.Conn, error)

// Handle makes serve answer the call. What it returns after accepting goes nowhere.
func (s Stream[In, Out]) Handle(routes Routes, serve func(context.Context, In, Accept[Out]) error) {
	routes.add(string(s), func(w http.ResponseWriter, r *http.Request) error {
		in, err := argument[In](r)
		if err != nil {
			return err
		}
		var conn net.Conn
		unwatch := func() bool { return false }
		err = serve(r.Context(), in, func(ctx context.Context, out Out) (net.Conn, error) {
			value, err := encodeValue(out)
			if err == nil {
				conn, _, err = http.NewResponseController(w).Hijack()
			}
			if err != nil {
				return nil, err
			}
			unwatch = context.AfterFunc(ctx, func() { relay.Abort(conn) })
			_, err = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n\r\n",
				streamProtocol, valueHeader, value)
			return conn, err
		})
		if conn == nil {
			return err
		}
		unwatch()
		conn.Close()
		return nil
	})
}
