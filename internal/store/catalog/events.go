package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// insertEvent stores event as sb's, whatever sandbox it names.
func insertEvent(ctx context.Context, tx session, sb sandbox.Sandbox, event sandbox.Event) error {
	_, err := tx.exec(ctx, `INSERT INTO events (at, team, sandbox_id, generation, type, cause, detail)
		VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		event.At.UnixNano(), sb.Team, sb.ID, sb.Generation, event.Type, event.Cause, event.Detail)
	return err
}

// Events returns the events that q selects, oldest first.
func (c *Catalog) Events(ctx context.Context, q sandbox.EventQuery) ([]sandbox.Event, error) {
	var f filter
	f.equal("team", q.Team)
	f.equal("sandbox_id", q.SandboxID)
	f.and("seq > ?", q.After)
	query := "SELECT seq, at, team, sandbox_id, generation, type, cause, detail FROM events" + f.where() + " ORDER BY seq"
	if q.Limit > 0 {
		query += " LIMIT " + strconv.Itoa(q.Limit)
	}
	return scanAll(ctx, c.reader, func(rows *sql.Rows, e *sandbox.Event) error {
		var at int64
		err := rows.Scan(&e.Seq, &at, &e.Team, &e.SandboxID, &e.Generation, &e.Type, &e.Cause, &e.Detail)
		e.At, e.Detail = time.Unix(0, at).UTC(), c.engine.text(e.Detail)
		return err
	}, query, f.args...)
}

// DeleteEventsBefore removes the events older than cutoff.
func (c *Catalog) DeleteEventsBefore(ctx context.Context, cutoff time.Time) error {
	_, err := c.exec(ctx, `DELETE FROM events WHERE at < $1`, cutoff.UnixNano())
	return err
}

// TrimLogs removes all but each team's newest events and audit entries, of which it keeps as many as given.
func (c *Catalog) TrimLogs(ctx context.Context, keep int) error {
	teams, err := texts(ctx, c.reader, `SELECT id FROM teams`)
	for _, team := range teams {
		for table, order := range map[string]string{"events": "seq", "audit": "created_at"} {
			// The search takes no turn among the writers.
			newestDropped, findErr := texts(ctx, c.reader, fmt.Sprintf(`SELECT %s FROM %s WHERE team = $1 ORDER BY %[1]s DESC LIMIT 1 OFFSET $2`, order, table), team, keep)
			if len(newestDropped) > 0 {
				limit, _ := strconv.ParseInt(newestDropped[0], 10, 64) // The column is a number.
				_, findErr = c.exec(ctx, fmt.Sprintf(`DELETE FROM %s WHERE team = $1 AND %s <= $2`, table, order), team, limit)
			}
			err = errors.Join(err, findErr)
		}
	}
	return err
}

// LastEventSeq returns the Seq of a team's newest event, or zero.
func (c *Catalog) LastEventSeq(ctx context.Context, team string) (seq int64, err error) {
	err = c.reader.row(ctx, `SELECT COALESCE(MAX(seq), 0) FROM events WHERE team = $1`, team).Scan(&seq)
	return seq, err
}
