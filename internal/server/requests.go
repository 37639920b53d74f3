package server

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxLoggedPath cuts the paths that are logged and audited.
const maxLoggedPath = 512

// follow gives each request an id, and puts it in the log and the audit log.
// Only the path is kept: queries, headers and bodies may hold secrets.
func (s *server) follow(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, request := s.service.Begin(r.Context())
		path := r.URL.EscapedPath()
		entry := sandbox.AuditEntry{
			ID: sandbox.NewID("req"), At: time.Now(), Method: r.Method, Path: path[:min(len(path), maxLoggedPath)], Address: r.RemoteAddr,
		}
		w.Header().Set(v1.HeaderRequestID, entry.ID)
		answer := httpsnoop.Metrics{Code: http.StatusOK}
		defer func() {
			caller := request.Caller()
			entry.Status = answer.Code
			// A WebSocket carries input, though it begins as a GET.
			request.End(entry, r.Method != http.MethodGet && r.Method != http.MethodHead || r.Header.Get("Upgrade") != "")
			slog.Debug("request", "request_id", entry.ID, "method", entry.Method, "path", entry.Path, "status", entry.Status,
				"took", time.Since(entry.At), "team", caller.Team, "key", caller.KeyID)
		}()
		answer.CaptureMetrics(w, func(w http.ResponseWriter) { next.ServeHTTP(w, r.WithContext(ctx)) })
	})
}
