package client

import (
	"context"
	"iter"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// CreateSecret stores a secret, whose value can never be read back.
func (c *Client) CreateSecret(ctx context.Context, req v1.CreateSecretRequest) (*v1.Secret, error) {
	return call[v1.Secret](ctx, c, request{method: http.MethodPost, path: route("secrets"), body: req})
}

// UpdateSecret rotates a secret, or changes its hosts or labels.
func (c *Client) UpdateSecret(ctx context.Context, secret string, req v1.UpdateSecretRequest) (*v1.Secret, error) {
	return call[v1.Secret](ctx, c, request{method: http.MethodPatch, path: route("secrets", secret), body: req, repeatable: true})
}

// Secret describes the secret that has the id or name.
func (c *Client) Secret(ctx context.Context, secret string) (*v1.Secret, error) {
	return call[v1.Secret](ctx, c, request{method: http.MethodGet, path: route("secrets", secret)})
}

// Secrets yields the team's secrets, newest first.
func (c *Client) Secrets(ctx context.Context) iter.Seq2[v1.Secret, error] {
	return list[v1.Secret](ctx, c, route("secrets"), nil)
}

// DeleteSecret deletes the secret that has the id or name.
func (c *Client) DeleteSecret(ctx context.Context, secret string) error {
	return c.remove(ctx, request{path: route("secrets", secret)}, v1.CodeSecretNotFound)
}
