package peer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Server answers the calls that are meant for one node.
type Server struct {
	node     string
	handlers map[string]handler
	mapError func(error) error
}

type handler struct {
	caller Role
	serve  func(http.ResponseWriter, *http.Request) error
}

// NewServer returns a server with no calls. Every error passes through mapError on its way to the caller.
func NewServer(node string, mapError func(error) error) *Server {
	return &Server{node, map[string]handler{}, mapError}
}

func (s *Server) failureOf(err error) *Failure { return FailureOf(s.mapError(err)) }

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
	if err := s.serve(w, r); err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		_ = json.NewEncoder(w).Encode(s.failureOf(err)) // The caller may have gone.
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) error {
	if r.Header.Get(nodeHeader) != s.node {
		return sandbox.ErrNotHere
	}
	h, known := s.handlers[r.URL.Path]
	if !known {
		return sandbox.Errorf(sandbox.CodeUnavailable, "a node runs an older brig, which can't do this").WithHint("Try again after the upgrade.")
	}
	if !hasRole(r.TLS, h.caller) {
		return fmt.Errorf("only %s may call %s", h.caller, r.URL.Path)
	}
	ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
	return h.serve(w, r.WithContext(ctx))
}

func hasRole(state *tls.ConnectionState, role Role) bool {
	return state != nil && len(state.VerifiedChains) > 0 && state.VerifiedChains[0][0].VerifyHostname(string(role)) == nil
}

// readArgument reads the whole body, so that the request's context ends if the caller goes.
func readArgument[In any](r *http.Request) (in In, err error) {
	err = decodeInto(&in)(r.Body)
	return in, err
}

// Handle makes serve answer the call.
func (c Call[In, Out]) Handle(routes Routes, serve func(context.Context, In) (Out, error)) {
	routes.add(string(c), func(w http.ResponseWriter, r *http.Request) error {
		in, err := readArgument[In](r)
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
		interrupt := func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) }
		out, err := serve(r.Context(), in, Content{r.Body, interrupt})
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	})
}

// Handle makes serve answer the call. A failure after begin breaks the connection.
func (d Download[In]) Handle(routes Routes, serve func(ctx context.Context, in In, begin func() io.Writer) error) {
	routes.add(string(d), func(w http.ResponseWriter, r *http.Request) error {
		in, err := readArgument[In](r)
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
