package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/brig-sandbox/brig/internal/edge/native"
)

// metricsHandler serves Prometheus, to admins.
func (s *server) metricsHandler() http.Handler {
	return native.GuardAdmin(s.service, promhttp.Handler())
}
