package control

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// StartChores does the service's periodic work until stop is called.
func (s *Service) StartChores(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	repeat := func(what string, every time.Duration, chore func(context.Context) error) {
		chores.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(every):
				}
				if err := chore(ctx); err != nil && ctx.Err() == nil {
					slog.Error(what, "error", err)
				}
			}
		})
	}
	repeat("write the audit log", time.Second, s.flushAudit)
	repeat("end the requests of lapsed keys", time.Second, s.endLapsedRequests)
	repeat("reclaim expired leases", time.Second, s.reclaimExpired)
	repeat("prune rate limits", 10*time.Second, s.limits.prune)
	repeat("prune the audit log", time.Hour, s.pruneAudit)
	return func() error {
		cancel()
		chores.Wait()
		return s.flushAudit(ctx)
	}
}
