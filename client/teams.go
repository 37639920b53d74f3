package client

import (
	"context"
	"iter"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Identity returns who the server takes this client for.
func (c *Client) Identity(ctx context.Context) (*v1.Identity, error) {
	return call[v1.Identity](ctx, c, request{method: http.MethodGet, path: route("identity")})
}

// CreateTeam makes a team. It needs an admin key.
func (c *Client) CreateTeam(ctx context.Context, req v1.CreateTeamRequest) (*v1.Team, error) {
	return call[v1.Team](ctx, c, request{method: http.MethodPost, path: route("teams"), body: req})
}

// Teams yields every team to an admin, and its own to any other key.
func (c *Client) Teams(ctx context.Context) iter.Seq2[v1.Team, error] {
	return list[v1.Team](ctx, c, route("teams"), nil)
}

// Team returns one team.
func (c *Client) Team(ctx context.Context, team string) (*v1.Team, error) {
	return call[v1.Team](ctx, c, request{method: http.MethodGet, path: route("teams", team)})
}

// SetQuota replaces a team's quota. It needs an admin key.
func (c *Client) SetQuota(ctx context.Context, team string, quota v1.Quota) (*v1.Team, error) {
	return call[v1.Team](ctx, c, request{method: http.MethodPut, path: route("teams", team, "quota"), body: quota, repeatable: true})
}

// Usage returns what a team holds, and what it has been given.
func (c *Client) Usage(ctx context.Context, team string) (*v1.Usage, error) {
	return call[v1.Usage](ctx, c, request{method: http.MethodGet, path: route("teams", team, "usage")})
}

// Audit yields a team's audit log, newest first.
func (c *Client) Audit(ctx context.Context, team string) iter.Seq2[v1.AuditEntry, error] {
	return list[v1.AuditEntry](ctx, c, route("teams", team, "audit"), nil)
}

// CreateKey makes a key. Its secret is in the answer, and never shown again.
func (c *Client) CreateKey(ctx context.Context, req v1.CreateKeyRequest) (*v1.Key, error) {
	return call[v1.Key](ctx, c, request{method: http.MethodPost, path: route("keys"), body: req})
}

// Keys yields a team's keys, newest first. An empty team is the client's own.
func (c *Client) Keys(ctx context.Context, team string) iter.Seq2[v1.Key, error] {
	return list[v1.Key](ctx, c, route("keys"), queryOf("team", team))
}

// RevokeKey deletes a key, and ends the requests that it has open.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: route("keys", id)}, nil)
}
