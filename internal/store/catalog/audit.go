package catalog

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// InsertAudit stores entries in one transaction.
func (c *Catalog) InsertAudit(ctx context.Context, entries []sandbox.AuditEntry) error {
	return c.write(ctx, "", func(ctx context.Context, tx session) error {
		for _, e := range entries {
			_, err := tx.exec(ctx, `INSERT INTO audit (id, team, created_at, record) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
				e.ID, e.Team, e.At.UnixNano(), record(e))
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Audit returns one page of a team's audit log.
func (c *Catalog) Audit(ctx context.Context, team string, p sandbox.PageRequest) (sandbox.Page[sandbox.AuditEntry], error) {
	var f filter
	f.and("team = ?", team)
	return page(ctx, c.reader, "audit", f, p, func(e sandbox.AuditEntry) (time.Time, string) { return e.At, e.ID })
}

// DeleteAuditBefore removes the entries older than cutoff.
func (c *Catalog) DeleteAuditBefore(ctx context.Context, cutoff time.Time) error {
	_, err := c.exec(ctx, `DELETE FROM audit WHERE team IN (SELECT id FROM teams) AND created_at < $1`, cutoff.UnixNano())
	return err
}
