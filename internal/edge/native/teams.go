package native

import (
	"context"
	"net/http"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) teamRoutes() {
	forAdmins := describe("For admins.")
	route(a, op("getIdentity", "GET /identity", "Say whose the credential is, and what it may do"), getIdentity)
	route(a, op("createTeam", "POST /teams", "Create a team", status(http.StatusCreated), forAdmins), a.createTeam)
	route(a, op("listTeams", "GET /teams", "List teams", describe("All of them to an admin, and its own to any other key.")), a.listTeams)
	route(a, op("getTeam", "GET /teams/{team}", "Get a team and its quota"), a.getTeam)
	route(a, op("setQuota", "PUT /teams/{team}/quota", "Replace a team's quota", forAdmins), a.setQuota)
	route(a, op("getUsage", "GET /teams/{team}/usage", "Get what a team holds and has used"), a.getUsage)
	route(a, op("listAudit", "GET /teams/{team}/audit", "List the requests that a team's keys made to change something, newest first"), a.listAudit)
	route(a, op("createKey", "POST /keys", "Create a key", status(http.StatusCreated)), a.createKey)
	route(a, op("listKeys", "GET /keys", "List a team's keys, newest first"), a.listKeys)
	action(a, op("revokeKey", "DELETE /keys/{key}", "Revoke a key, and end the requests that it has open"), a.revokeKey)
}

// TeamPath is embedded in the input of each route under /teams/{team}.
type TeamPath struct {
	Team string `path:"team" doc:"The team's name."`
}

func getIdentity(_ context.Context, caller sandbox.Caller, _ *struct{}) (v1.Identity, error) {
	identity := v1.Identity{
		Team: caller.Team, KeyID: caller.KeyID, Admin: caller.Admin, ExpiresAt: caller.ExpiresAt, SandboxID: caller.SandboxID, Scopes: []string{},
	}
	for _, scope := range sandbox.Scopes {
		if caller.Has(scope) {
			identity.Scopes = append(identity.Scopes, string(scope))
		}
	}
	return identity, nil
}

func (a *api) createTeam(ctx context.Context, caller sandbox.Caller, in *struct{ Body v1.CreateTeamRequest }) (v1.Team, error) {
	team, err := a.svc.CreateTeam(ctx, caller, in.Body.Name, sandbox.Quota(in.Body.Quota))
	return wireTeam(team), err
}

func (a *api) listTeams(ctx context.Context, caller sandbox.Caller, _ *struct{}) (v1.Page[v1.Team], error) {
	teams, err := a.svc.Teams(ctx, caller)
	return v1.NewPage(teams, "", wireTeam), err
}

func (a *api) getTeam(ctx context.Context, caller sandbox.Caller, in *TeamPath) (v1.Team, error) {
	team, err := a.svc.Team(ctx, caller, in.Team)
	return wireTeam(team), err
}

func (a *api) setQuota(ctx context.Context, caller sandbox.Caller, in *struct {
	TeamPath
	Body v1.Quota
}) (v1.Team, error) {
	team, err := a.svc.SetQuota(ctx, caller, in.Team, sandbox.Quota(in.Body))
	return wireTeam(team), err
}

func (a *api) getUsage(ctx context.Context, caller sandbox.Caller, in *TeamPath) (v1.Usage, error) {
	held, used, err := a.svc.Usage(ctx, caller, in.Team)
	return v1.Usage{
		Sandboxes: held.Sandboxes, CPUs: held.CPUs, MemoryMiB: held.MemoryMiB, StorageMiB: held.Storage.MiB(), Storage: v1.Storage(held.Storage),
		SandboxesCreated: used.Created, RunningSeconds: used.RunningSeconds, CPUSeconds: used.CPUSeconds, MemoryGiBSeconds: used.MemoryGiBSeconds,
	}, err
}

func (a *api) listAudit(ctx context.Context, caller sandbox.Caller, in *struct {
	TeamPath
	PageQuery
}) (v1.Page[v1.AuditEntry], error) {
	page, err := a.svc.Audit(ctx, caller, in.Team, in.request())
	return v1.NewPage(page.Items, page.Next, func(e sandbox.AuditEntry) v1.AuditEntry {
		return v1.AuditEntry{
			RequestID: e.ID, At: e.At, KeyID: e.KeyID, Method: e.Method, Path: e.Path, Subject: e.Subject, Status: e.Status, Address: e.Address,
		}
	}), err
}

func (a *api) createKey(ctx context.Context, caller sandbox.Caller, in *struct{ Body v1.CreateKeyRequest }) (v1.Key, error) {
	key, secret, err := a.svc.CreateKey(ctx, caller, sandbox.Key{
		Team: in.Body.Team, Name: in.Body.Name, Admin: in.Body.Admin, Scopes: retype[sandbox.Scope](in.Body.Scopes),
		ExpiresAt: sandbox.DeadlineAfter(time.Now(), in.Body.ExpiresIn.Duration()),
	})
	answer := wireKey(key)
	answer.Secret = secret
	return answer, err
}

func (a *api) listKeys(ctx context.Context, caller sandbox.Caller, in *struct {
	PageQuery
	Team string `query:"team" doc:"The default is the caller's."`
}) (v1.Page[v1.Key], error) {
	page, err := a.svc.Keys(ctx, caller, in.Team, in.request())
	return v1.NewPage(page.Items, page.Next, wireKey), err
}

func (a *api) revokeKey(ctx context.Context, caller sandbox.Caller, in *struct {
	Key string `path:"key" doc:"The key's id."`
}) error {
	return a.svc.RevokeKey(ctx, caller, in.Key)
}

func wireTeam(team sandbox.Team) v1.Team {
	return v1.Team{Name: team.ID, Quota: v1.Quota(team.Quota), CreatedAt: team.CreatedAt}
}

func wireKey(key sandbox.Key) v1.Key {
	return v1.Key{
		ID: key.ID, Team: key.Team, Name: key.Name, Admin: key.Admin, Scopes: retype[string](key.Scopes), CreatedAt: key.CreatedAt, ExpiresAt: key.ExpiresAt,
	}
}

func retype[To, From ~string](values []From) (converted []To) {
	for _, value := range values {
		converted = append(converted, To(value))
	}
	return converted
}
