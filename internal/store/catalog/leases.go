package catalog

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func leaseNotFound(id string) error {
	return sandbox.Errorf(sandbox.CodeNotFound, "lease %.140q was not found", id).
		WithHint("It may have expired, which deletes its sandboxes. Take a new lease.")
}

// InsertLease stores a new lease, unless its team has limit already.
func (c *Catalog) InsertLease(ctx context.Context, lease sandbox.Lease, limit int) error {
	added, err := c.execIn(ctx, lease.Team, `INSERT INTO leases (id, team, ttl, expires_at)
		SELECT $1, $2, $3, $4 WHERE (SELECT COUNT(*) FROM leases WHERE team = $2) < $5`,
		lease.ID, lease.Team, int64(lease.TTL), lease.ExpiresAt.UnixNano(), limit)
	if err == nil && added == 0 {
		return sandbox.Errorf(sandbox.CodeQuotaExceeded, "a team can hold %d leases", limit).WithHint("Release one first.")
	}
	return err
}

// RenewLease makes team's lease last its whole time from now, unless it is closing.
func (c *Catalog) RenewLease(ctx context.Context, team, id string, now time.Time) (sandbox.Lease, error) {
	lease := sandbox.Lease{ID: id, Team: team}
	err := c.write(ctx, "", func(ctx context.Context, tx session) error {
		return tx.row(ctx, `UPDATE leases SET expires_at = ttl + $3 WHERE team = $1 AND id = $2 AND closing = 0 RETURNING ttl`,
			team, id, now.UnixNano()).Scan(&lease.TTL)
	})
	if errors.Is(err, sql.ErrNoRows) {
		err = leaseNotFound(id)
	}
	lease.ExpiresAt = now.Add(lease.TTL)
	return lease, err
}

// CheckLease fails unless team has an open lease with id. An empty id passes.
func (c *Catalog) CheckLease(ctx context.Context, team, id string) error {
	return findLease(ctx, c.reader, `SELECT id FROM leases WHERE team = $1 AND id = $2 AND closing = 0`, team, id)
}

// holdLease is CheckLease that writes the lease's row, which keeps it from expiring until the transaction ends.
func holdLease(ctx context.Context, tx session, team, id string) error {
	return findLease(ctx, tx, `UPDATE leases SET closing = 0 WHERE team = $1 AND id = $2 AND closing = 0 RETURNING id`, team, id)
}

func findLease(ctx context.Context, q session, query, team, id string) error {
	if id == "" {
		return nil
	}
	found, err := texts(ctx, q, query, team, id)
	if err == nil && len(found) == 0 {
		return leaseNotFound(id)
	}
	return err
}

// CloseLease keeps team's lease from being renewed or given more sandboxes.
func (c *Catalog) CloseLease(ctx context.Context, team, id string) error {
	closed, err := c.execIn(ctx, team, `UPDATE leases SET closing = 1, expires_at = 0 WHERE team = $1 AND id = $2`, team, id)
	if err == nil && closed == 0 {
		return leaseNotFound(id)
	}
	return err
}

// CloseExpiredLeases closes the leases that expired before cutoff, and returns the ids of all that are closing.
func (c *Catalog) CloseExpiredLeases(ctx context.Context, cutoff time.Time) ([]string, error) {
	expired, err := texts(ctx, c.reader, `SELECT id FROM leases WHERE expires_at < $1 LIMIT 1`, cutoff.UnixNano())
	if err != nil || len(expired) == 0 {
		return nil, err
	}
	err = c.write(ctx, "", func(ctx context.Context, tx session) error {
		expired, err = texts(ctx, tx, `UPDATE leases SET closing = 1 WHERE expires_at < $1 RETURNING id`, cutoff.UnixNano())
		return err
	})
	return expired, err
}

// DeleteLease removes a lease that has no sandboxes left.
func (c *Catalog) DeleteLease(ctx context.Context, id string) error {
	_, err := c.exec(ctx, `DELETE FROM leases WHERE id = $1`, id)
	return err
}
