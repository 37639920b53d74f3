package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/brig-sandbox/brig/internal/edge/console"
	"github.com/brig-sandbox/brig/internal/edge/e2b"
	"github.com/brig-sandbox/brig/internal/edge/mcp"
	"github.com/brig-sandbox/brig/internal/edge/native"
	"github.com/brig-sandbox/brig/internal/lib/version"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	headerTimeout = 30 * time.Second
	// idleTimeout is longer than E2B's clients keep a connection.
	idleTimeout     = 620 * time.Second
	maxHeaderBytes  = 256 << 10
	shutdownTimeout = 30 * time.Second
)

// newHTTPServer returns a server whose requests end with ctx.
func newHTTPServer(ctx context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
}

// serveHTTP answers requests until ctx ends, which ends them too: commands
// belong to their sandboxes, and clients attach again.
func (s *server) serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	web := newHTTPServer(ctx, handler)
	s.memory.Govern(web)
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	slog.Info("serving", "address", listener.Addr().String(), "version", version.Version, "data_dir", s.config.DataDir)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	slog.Info("stopping; sandboxes run on")
	return shutdown(ctx, web)
}

func shutdown(ctx context.Context, web *http.Server) error {
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if web.Shutdown(grace) != nil {
		return web.Close()
	}
	return nil
}

// handler gives each request to its edge, with its path as it came.
func (s *server) handler() http.Handler {
	nativeAPI := native.New(s.service)
	metrics := s.metricsHandler()
	mcpAPI := native.Guard(s.service, mcp.New(nativeAPI))
	e2bAPI := e2b.New(s.service, e2b.Options{Domain: s.config.Network.origin.Host})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/healthz":
			fmt.Fprintln(w, "ok")
		case path == "/readyz":
			serveReady(w, s.service.Ready(r.Context()))
		case path == "/metrics":
			metrics.ServeHTTP(w, r)
		case console.Handles(r):
			console.Serve(w, r)
		case path == mcp.Path:
			mcpAPI.ServeHTTP(w, r)
		case strings.HasPrefix(path, "/api/"):
			nativeAPI.ServeHTTP(w, r)
		default:
			e2bAPI.ServeHTTP(w, r)
		}
	})
}

// nodeHandler is all that a node with no control plane serves without mutual TLS.
func (s *server) nodeHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, r *http.Request) {
		err := s.cluster.member.Permit()
		if err == nil {
			err = s.node.Ready(r.Context())
		}
		serveReady(w, err)
	})
	mux.Handle("/metrics", promhttp.Handler())
	return mux
}

func serveReady(w http.ResponseWriter, err error) {
	if shown, ok := errors.AsType[*sandbox.Error](err); ok {
		http.Error(w, shown.Message, http.StatusServiceUnavailable)
	} else if err != nil {
		slog.Error("check readiness", "error", err)
		http.Error(w, "not ready: the server's log says why", http.StatusServiceUnavailable)
	} else {
		fmt.Fprintln(w, "ok")
	}
}
