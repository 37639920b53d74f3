package server

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxLoggedPath cuts the paths that are logged and audited.
const maxLoggedPath = 512

var requestSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name: "brig_request_seconds", Help: "How long requests took, streams included, by HTTP status.", Buckets: telemetry.Buckets,
}, []string{"status"})

// instrument gives each request an id and a span, and puts it in the log and the
// audit log. Only the path is kept: queries, headers and bodies may hold secrets.
func (s *server) instrument(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := r.URL.EscapedPath()
		entry := sandbox.AuditEntry{
			ID: sandbox.NewID("req"), At: time.Now(), Method: r.Method, Path: path[:min(len(path), maxLoggedPath)], Address: r.RemoteAddr,
		}
		w.Header().Set(v1.HeaderRequestID, entry.ID)
		ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
		ctx, span := telemetry.Tracer.Start(ctx, "request", trace.WithSpanKind(trace.SpanKindServer))
		ctx, request := s.service.Begin(ctx)

		answer := httpsnoop.Metrics{Code: http.StatusOK}
		defer func() {
			entry.Status = answer.Code
			// A WebSocket carries input, though it begins as a GET.
			request.End(entry, r.Method != http.MethodGet && r.Method != http.MethodHead || r.Header.Get("Upgrade") != "")
			record(ctx, entry, request.Caller(), span)
		}()
		// A client that reads nothing must not keep a request that has been ended.
		stop := context.AfterFunc(ctx, func() {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(finalWriteTimeout))
		})
		defer stop()
		answer.CaptureMetrics(limitStalls(ctx, w), func(w http.ResponseWriter) { next.ServeHTTP(w, r.WithContext(ctx)) })
	})
}

func record(ctx context.Context, entry sandbox.AuditEntry, caller sandbox.Caller, span trace.Span) {
	took := time.Since(entry.At)
	requestSeconds.WithLabelValues(strconv.Itoa(entry.Status)).Observe(took.Seconds())
	if span.IsRecording() {
		span.SetAttributes(attribute.String("http.request.method", entry.Method), attribute.String("url.path", entry.Path),
			attribute.Int("http.response.status_code", entry.Status), attribute.String("brig.request_id", entry.ID), attribute.String("brig.team", caller.Team))
	}
	span.End()
	level := slog.LevelDebug
	if entry.Status == http.StatusUnauthorized || entry.Status == http.StatusForbidden || entry.Status >= http.StatusInternalServerError {
		level = slog.LevelInfo
	}
	slog.Log(ctx, level, "request", "request_id", entry.ID, "method", entry.Method, "path", entry.Path, "status", entry.Status,
		"took", took, "address", entry.Address, "team", caller.Team, "key", caller.KeyID)
}
