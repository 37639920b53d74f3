// Package telemetry times the phases of the server's work, for Prometheus and
// for OpenTelemetry at once.
package telemetry

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Tracer makes the server's spans. They go nowhere until a provider is set.
var Tracer = otel.Tracer("brig")

// Buckets spans half a millisecond to two minutes.
var Buckets = prometheus.ExponentialBuckets(0.0005, 2, 19)

var phaseSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name: "brig_phase_seconds", Help: "How long each phase of the work on a sandbox took, by its error code or ok.", Buckets: Buckets,
}, []string{"phase", "outcome"})

// Phase begins a named phase. The caller passes its outcome to end, in a form that can be deferred.
func Phase(ctx context.Context, name string) (_ context.Context, end func(*error)) {
	began := time.Now()
	ctx, span := Tracer.Start(ctx, name)
	return ctx, func(err *error) {
		outcome := "ok"
		if *err != nil {
			// Only the code: a message may quote what a user sent.
			outcome = string(sandbox.CodeOf(*err))
			span.SetStatus(codes.Error, outcome)
		}
		span.End()
		phaseSeconds.WithLabelValues(name, outcome).Observe(time.Since(began).Seconds())
	}
}

// Do runs work as a named phase.
func Do(ctx context.Context, name string, work func(context.Context) error) (err error) {
	ctx, end := Phase(ctx, name)
	defer end(&err)
	return work(ctx)
}
