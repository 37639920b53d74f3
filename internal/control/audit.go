package control

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	auditRetention = 90 * 24 * time.Hour
	// maxPendingAudit bounds the entries kept while the catalog takes no writes.
	maxPendingAudit = 50_000
	// finalFlushTimeout bounds the write of the last entries when the service stops.
	finalFlushTimeout = 5 * time.Second
)

// auditQueue gathers entries, so that no request waits for a second commit.
type auditQueue struct {
	// flushing is held from taking entries until they are stored.
	flushing sync.Mutex

	mu      sync.Mutex
	pending []sandbox.AuditEntry
}

func (q *auditQueue) add(entry sandbox.AuditEntry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) >= maxPendingAudit {
		slog.Error("the audit log can't be written", "entry", entry)
		return
	}
	q.pending = append(q.pending, entry)
}

func (s *Service) flushAudit(ctx context.Context) error {
	q := &s.audit
	q.flushing.Lock()
	defer q.flushing.Unlock()
	q.mu.Lock()
	batch := q.pending
	q.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	if err := s.catalog.InsertAudit(ctx, batch); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append([]sandbox.AuditEntry(nil), q.pending[len(batch):]...)
	return nil
}

func (s *Service) pruneAudit(ctx context.Context) error {
	return s.catalog.DeleteAuditBefore(ctx, time.Now().Add(-auditRetention))
}

// Audit returns one page of a team's audit log.
func (s *Service) Audit(ctx context.Context, caller sandbox.Caller, name string, p sandbox.PageRequest) (page sandbox.Page[sandbox.AuditEntry], err error) {
	team, err := s.Team(ctx, caller, name)
	if err != nil {
		return page, err
	}
	if p.Limit, err = pageSize(p.Limit); err != nil {
		return page, err
	}
	if err := s.flushAudit(ctx); err != nil {
		return page, err
	}
	return s.catalog.Audit(ctx, team.ID, p)
}
