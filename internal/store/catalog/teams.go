package catalog

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// InsertTeam stores a new team, or fails with already_exists.
func (c *Catalog) InsertTeam(ctx context.Context, team sandbox.Team) error {
	added, err := c.exec(ctx, `INSERT INTO teams (id, record) VALUES ($1, $2) ON CONFLICT DO NOTHING`, team.ID, record(team))
	if err == nil && added == 0 {
		return sandbox.Errorf(sandbox.CodeAlreadyExists, "a team named %q already exists", team.ID)
	}
	return err
}

// EnsureTeam stores team unless one with its id exists.
func (c *Catalog) EnsureTeam(ctx context.Context, team sandbox.Team) error {
	if err := c.InsertTeam(ctx, team); sandbox.CodeOf(err) != sandbox.CodeAlreadyExists {
		return err
	}
	return nil
}

// UpdateTeam stores what edit makes of a team.
func (c *Catalog) UpdateTeam(ctx context.Context, id string, edit func(*sandbox.Team)) (team sandbox.Team, err error) {
	err = c.write(ctx, id, func(ctx context.Context, tx session) error {
		if team, err = teamByID(ctx, tx, id); err != nil {
			return err
		}
		edit(&team)
		_, err := tx.exec(ctx, `UPDATE teams SET record = $2 WHERE id = $1`, id, record(team))
		return err
	})
	return team, err
}

// Team returns the team with id.
func (c *Catalog) Team(ctx context.Context, id string) (sandbox.Team, error) {
	return teamByID(ctx, c.reader, id)
}

// Teams returns every team, by name.
func (c *Catalog) Teams(ctx context.Context) ([]sandbox.Team, error) {
	return records[sandbox.Team](ctx, c.reader, `SELECT record FROM teams ORDER BY id`)
}

// TeamNotFound reports a team that does not exist, or that the caller may not know of.
func TeamNotFound(id string) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeNotFound, "team %.140q was not found", id)
}

func teamByID(ctx context.Context, q session, id string) (sandbox.Team, error) {
	return oneRecord[sandbox.Team](ctx, q, TeamNotFound(id), `SELECT record FROM teams WHERE id = $1`, id)
}

// PutKey stores key with the hash of its secret, replacing a key with its id.
func (c *Catalog) PutKey(ctx context.Context, key sandbox.Key, hash string) error {
	_, err := c.exec(ctx, `INSERT INTO api_keys (id, team, hash, created_at, record) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (id) DO UPDATE SET hash = excluded.hash, created_at = excluded.created_at, record = excluded.record`,
		key.ID, key.Team, hash, key.CreatedAt.UnixNano(), record(key))
	return err
}

// KeyNotFound reports a key that does not exist, or that is another team's.
func KeyNotFound() *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeNotFound, "the key was not found")
}

// KeyByHash returns the key whose secret has hash.
func (c *Catalog) KeyByHash(ctx context.Context, hash string) (sandbox.Key, error) {
	return oneRecord[sandbox.Key](ctx, c.reader, KeyNotFound(), `SELECT record FROM api_keys WHERE hash = $1`, hash)
}

// Key returns the key with id, of any team.
func (c *Catalog) Key(ctx context.Context, id string) (sandbox.Key, error) {
	return oneRecord[sandbox.Key](ctx, c.reader, KeyNotFound(), `SELECT record FROM api_keys WHERE id = $1`, id)
}

// Keys returns one page of a team's keys.
func (c *Catalog) Keys(ctx context.Context, team string, p sandbox.PageRequest) (sandbox.Page[sandbox.Key], error) {
	var f filter
	f.and("team = ?", team)
	return page(ctx, c.reader, "api_keys", f, p, func(key sandbox.Key) (time.Time, string) { return key.CreatedAt, key.ID })
}

// DeleteKey removes a key. It may be repeated.
func (c *Catalog) DeleteKey(ctx context.Context, id string) error {
	_, err := c.exec(ctx, `DELETE FROM api_keys WHERE id = $1`, id)
	return err
}
