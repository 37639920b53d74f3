package native

import (
	"context"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) secretRoutes() {
	route(a, op("createSecret", "POST /secrets", "Store a secret", status(http.StatusCreated),
		describe("No route returns its value.")), a.createSecret)
	route(a, op("listSecrets", "GET /secrets", "List secrets, newest first"), a.listSecrets)
	route(a, op("getSecret", "GET /secrets/{secret}", "Describe a secret"), a.getSecret)
	route(a, op("updateSecret", "PATCH /secrets/{secret}", "Rotate a secret, or change its hosts or labels"), a.updateSecret)
	action(a, op("deleteSecret", "DELETE /secrets/{secret}", "Delete a secret",
		describe("Requests that would carry it are refused from then on.")), a.deleteSecret)
}

// SecretPath is embedded in the input of each route under /secrets/{secret}.
type SecretPath struct {
	Secret string `path:"secret" doc:"The secret's id or name."`
}

func describeSecret(s sandbox.Secret) v1.Secret {
	return v1.Secret{ID: s.ID, Name: s.Name, Hosts: s.Hosts, Labels: s.Labels, Version: s.Version, CreatedAt: s.CreatedAt.UTC(), UpdatedAt: s.UpdatedAt.UTC()}
}

func (a *api) createSecret(ctx context.Context, caller sandbox.Caller, in *struct{ Body v1.CreateSecretRequest }) (v1.Secret, error) {
	secret, err := a.svc.CreateSecret(ctx, caller, in.Body.Name, secrets.Change{Value: &in.Body.Value, Hosts: in.Body.Hosts, Labels: in.Body.Labels})
	return describeSecret(secret), err
}

func (a *api) listSecrets(ctx context.Context, caller sandbox.Caller, in *PageQuery) (v1.Page[v1.Secret], error) {
	page, err := a.svc.Secrets(ctx, caller, in.request())
	return v1.NewPage(page.Items, page.Next, describeSecret), err
}

func (a *api) getSecret(ctx context.Context, caller sandbox.Caller, in *SecretPath) (v1.Secret, error) {
	secret, err := a.svc.Secret(ctx, caller, in.Secret)
	return describeSecret(secret), err
}

func (a *api) updateSecret(ctx context.Context, caller sandbox.Caller, in *struct {
	SecretPath
	Body v1.UpdateSecretRequest
},
) (v1.Secret, error) {
	secret, err := a.svc.UpdateSecret(ctx, caller, in.Secret, secrets.Change(in.Body))
	return describeSecret(secret), err
}

func (a *api) deleteSecret(ctx context.Context, caller sandbox.Caller, in *SecretPath) error {
	return a.svc.DeleteSecret(ctx, caller, in.Secret)
}
