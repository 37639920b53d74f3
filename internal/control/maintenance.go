package control

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// StartMaintenance runs the service's periodic jobs until stop is called, which
// also writes what is left of the audit log.
func (s *Service) StartMaintenance(ctx context.Context) (stop func() error) {
	ctx = context.WithoutCancel(ctx)
	running, cancel := context.WithCancel(ctx)
	var jobs sync.WaitGroup
	start := func(name string, interval time.Duration, job func(context.Context) error) {
		jobs.Go(func() { runPeriodically(running, name, interval, job) })
	}
	start("write the audit log", time.Second, s.flushAudit)
	start("cancel the requests of invalid keys and tokens", time.Second, s.cancelInvalidRequests)
	start("delete expired leases", time.Second, s.deleteExpiredLeases)
	start("prune rate limits", 10*time.Second, s.limits.prune)
	start("prune the audit log", time.Hour, s.pruneAudit)
	return func() error {
		cancel()
		jobs.Wait()
		ctx, cancel := context.WithTimeout(ctx, finalFlushTimeout)
		defer cancel()
		return s.flushAudit(ctx)
	}
}

// runPeriodically calls job, with interval between the calls, until ctx ends. It logs failures.
func runPeriodically(ctx context.Context, name string, interval time.Duration, job func(context.Context) error) {
	for sleep(ctx, interval) == nil {
		if err := job(ctx); err != nil && ctx.Err() == nil {
			slog.Error(name, "error", err)
		}
	}
}

// sleep waits for d, and fails if ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
