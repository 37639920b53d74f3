package catalog

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// InsertWebhook stores a new webhook, unless its team has limit already.
func (c *Catalog) InsertWebhook(ctx context.Context, hook sandbox.Webhook, limit int) error {
	added, err := c.execIn(ctx, hook.Team, `INSERT INTO webhooks (id, team, delivered, created_at, record)
		SELECT $1, $2, $3, $4, $5 WHERE (SELECT COUNT(*) FROM webhooks WHERE team = $2) < $6`,
		hook.ID, hook.Team, hook.Delivered, hook.CreatedAt.UnixNano(), record(hook), limit)
	if err == nil && added == 0 {
		return sandbox.Errorf(sandbox.CodeQuotaExceeded, "a team can have %d webhooks", limit).WithHint("Delete one first.")
	}
	return err
}

// UpdateWebhook stores a webhook's progress, and reports whether it still exists.
func (c *Catalog) UpdateWebhook(ctx context.Context, hook sandbox.Webhook) (bool, error) {
	changed, err := c.exec(ctx, `UPDATE webhooks SET delivered = $2, record = $3 WHERE id = $1`, hook.ID, hook.Delivered, record(hook))
	return changed > 0, err
}

// Webhooks returns a team's webhooks, oldest first.
func (c *Catalog) Webhooks(ctx context.Context, team string) ([]sandbox.Webhook, error) {
	return records[sandbox.Webhook](ctx, c.reader, `SELECT record FROM webhooks WHERE team = $1 ORDER BY created_at`, team)
}

// WebhooksBehind returns the webhooks whose teams have events that they have not got to.
func (c *Catalog) WebhooksBehind(ctx context.Context) ([]sandbox.Webhook, error) {
	return records[sandbox.Webhook](ctx, c.reader,
		`SELECT record FROM webhooks w WHERE EXISTS (SELECT 1 FROM events e WHERE e.team = w.team AND e.seq > w.delivered)`)
}

// DeleteWebhook removes one of team's webhooks.
func (c *Catalog) DeleteWebhook(ctx context.Context, team, id string) error {
	deleted, err := c.exec(ctx, `DELETE FROM webhooks WHERE team = $1 AND id = $2`, team, id)
	if err == nil && deleted == 0 {
		return sandbox.Errorf(sandbox.CodeNotFound, "webhook %.140q was not found", id)
	}
	return err
}
