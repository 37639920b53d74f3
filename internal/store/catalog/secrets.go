package catalog

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// SealedSecret is a secret with its value, encrypted with a key that the catalog does not hold.
type SealedSecret struct {
	sandbox.Secret
	Sealed []byte `json:"sealed"`
}

// CreateSecret stores a new secret, unless its name is taken or its team has limit of them.
func (c *Catalog) CreateSecret(ctx context.Context, secret SealedSecret, limit int) error {
	added, err := c.execIn(ctx, secret.Team, `INSERT INTO secrets (id, team, name, created_at, record)
		SELECT $1, $2, $3, $4, $5 WHERE (SELECT count(*) FROM secrets WHERE team = $2) < $6`,
		secret.ID, secret.Team, secret.Name, secret.CreatedAt.UnixNano(), record(secret), limit)
	if isDuplicate(err) {
		return sandbox.Errorf(sandbox.CodeAlreadyExists, "there is already a secret named %q", secret.Name).
			WithHint("Update it to give it a new value.")
	}
	if err == nil && added == 0 {
		return sandbox.Errorf(sandbox.CodeQuotaExceeded, "the team has %d secrets, which is the limit", limit).
			WithHint("Delete some that are not in use.")
	}
	return err
}

// Secret returns the team's secret that has ref as its id or name.
func (c *Catalog) Secret(ctx context.Context, team, ref string) (SealedSecret, error) {
	return findSecret(ctx, c.reader, team, ref)
}

func findSecret(ctx context.Context, q session, team, ref string) (SealedSecret, error) {
	return oneRecord[SealedSecret](ctx, q, secretNotFound(ref),
		`SELECT record FROM secrets WHERE team = $1 AND (id = $2 OR name = $2)`, team, ref)
}

func secretNotFound(ref string) error {
	return sandbox.Errorf(sandbox.CodeSecretNotFound, "secret %.128q was not found", ref).
		WithHint("List secrets to see which exist.")
}

// Secrets returns a page of a team's secrets, without their values.
func (c *Catalog) Secrets(ctx context.Context, team string, p sandbox.PageRequest) (sandbox.Page[sandbox.Secret], error) {
	var f filter
	f.and("team = ?", team)
	return page(ctx, c.reader, "secrets", f, p, func(s sandbox.Secret) (time.Time, string) { return s.CreatedAt, s.ID })
}

// UpdateSecret stores what change makes of a secret, apart from its id, team and name.
func (c *Catalog) UpdateSecret(ctx context.Context, team, ref string, change func(*SealedSecret)) (secret SealedSecret, err error) {
	err = c.write(ctx, team, func(ctx context.Context, tx session) error {
		if secret, err = findSecret(ctx, tx, team, ref); err != nil {
			return err
		}
		change(&secret)
		_, err := tx.exec(ctx, `UPDATE secrets SET record = $1 WHERE id = $2`, record(secret), secret.ID)
		return err
	})
	return secret, err
}

// DeleteSecret removes the team's secret that has ref as its id or name.
func (c *Catalog) DeleteSecret(ctx context.Context, team, ref string) error {
	deleted, err := c.exec(ctx, `DELETE FROM secrets WHERE team = $1 AND (id = $2 OR name = $2)`, team, ref)
	if err == nil && deleted == 0 {
		return secretNotFound(ref)
	}
	return err
}
