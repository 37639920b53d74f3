package catalog

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// EnsureTeam stores team unless one with its id exists.
func (c *Catalog) EnsureTeam(ctx context.Context, team sandbox.Team) error {
	_, err := c.exec(ctx, `INSERT INTO teams (id, record) VALUES ($1, $2) ON CONFLICT DO NOTHING`, team.ID, record(team))
	return err
}

// PutKey stores key with the hash of its secret, replacing a key with its id.
func (c *Catalog) PutKey(ctx context.Context, key sandbox.Key, hash string) error {
	_, err := c.exec(ctx, `INSERT INTO api_keys (id, team, hash, record) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET hash = excluded.hash, record = excluded.record`,
		key.ID, key.Team, hash, record(key))
	return err
}

// KeyByHash returns the key whose secret has hash, or a not_found error.
func (c *Catalog) KeyByHash(ctx context.Context, hash string) (sandbox.Key, error) {
	return oneRecord[sandbox.Key](ctx, c.reader, sandbox.Errorf(sandbox.CodeNotFound, "no such key"),
		`SELECT record FROM api_keys WHERE hash = $1`, hash)
}
