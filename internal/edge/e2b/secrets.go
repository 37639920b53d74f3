package e2b

import (
	"net/http"
	"time"

	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func secretRoutes() []Route {
	return []Route{
		{"POST /secrets", AuthKey, (*edge).createSecret},
		{"GET /secrets", AuthKey, (*edge).listSecrets},
		{"GET /secrets/{id}", AuthKey, (*edge).getSecret},
		{"POST /secrets/{id}", AuthKey, (*edge).updateSecret},
		{"DELETE /secrets/{id}", AuthKey, (*edge).deleteSecret},
	}
}

type secretContent struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

func (c secretContent) change() secrets.Change {
	return secrets.Change{Value: &c.Value, Labels: c.Metadata}
}

type secretInfo struct {
	SecretID       string            `json:"secretID"`
	Name           string            `json:"name"`
	CurrentVersion int64             `json:"currentVersion"`
	Metadata       map[string]string `json:"metadata"`
	CreatedAt      time.Time         `json:"createdAt"`
	UpdatedAt      time.Time         `json:"updatedAt"`
}

func describeSecret(s sandbox.Secret) secretInfo {
	if s.Labels == nil {
		s.Labels = map[string]string{}
	}
	return secretInfo{s.ID, s.Name, s.Version, s.Labels, s.CreatedAt.UTC(), s.UpdatedAt.UTC()}
}

func (e *edge) createSecret(w http.ResponseWriter, r *request) error {
	var body struct {
		Name string `json:"name"`
		secretContent
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	secret, err := e.service.CreateSecret(r.Context(), r.caller, body.Name, body.change())
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, describeSecret(secret))
}

func (e *edge) listSecrets(w http.ResponseWriter, r *request) error {
	wanted, err := pageRequest(r)
	if err != nil {
		return err
	}
	page, err := e.service.Secrets(r.Context(), r.caller, wanted)
	if err != nil {
		return err
	}
	return writePage(w, page, describeSecret)
}

func (e *edge) getSecret(w http.ResponseWriter, r *request) error {
	secret, err := e.service.Secret(r.Context(), r.caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, describeSecret(secret))
}

func (e *edge) updateSecret(w http.ResponseWriter, r *request) error {
	var body secretContent
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	secret, err := e.service.UpdateSecret(r.Context(), r.caller, r.PathValue("id"), body.change())
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, describeSecret(secret))
}

func (e *edge) deleteSecret(w http.ResponseWriter, r *request) error {
	return noContent(w, e.service.DeleteSecret(r.Context(), r.caller, r.PathValue("id")))
}
