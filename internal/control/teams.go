package control

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

const maxTeamKeys = 1000

var teamPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

// CreateTeam makes a team, for an admin.
func (s *Service) CreateTeam(ctx context.Context, caller sandbox.Caller, name string, quota sandbox.Quota) (sandbox.Team, error) {
	if err := RequireAdmin(caller); err != nil {
		return sandbox.Team{}, err
	}
	if err := checkTeamQuota(quota); err != nil {
		return sandbox.Team{}, err
	}
	if !teamPattern.MatchString(name) {
		return sandbox.Team{}, invalid("%.140q is not a valid team name", name).
			WithHint("Use up to 63 lower-case letters, digits, hyphens and underscores.")
	}
	team := sandbox.Team{ID: name, Quota: quota, CreatedAt: time.Now()}
	noteSubject(ctx, name)
	return team, s.catalog.InsertTeam(ctx, team)
}

// SetQuota replaces a team's quota, for an admin. What the team holds already is left alone.
func (s *Service) SetQuota(ctx context.Context, caller sandbox.Caller, name string, quota sandbox.Quota) (sandbox.Team, error) {
	if err := RequireAdmin(caller); err != nil {
		return sandbox.Team{}, err
	}
	if err := checkTeamQuota(quota); err != nil {
		return sandbox.Team{}, err
	}
	defer s.limits.forgetRate(name)
	return s.catalog.UpdateTeam(ctx, name, func(team *sandbox.Team) { team.Quota = quota })
}

func checkTeamQuota(q sandbox.Quota) error {
	if min(q.Sandboxes, q.CPUs, q.MemoryMiB, q.StorageMiB, q.RequestsPerSecond) < 0 {
		return invalid("a quota can't be negative").WithHint("Use zero for no bound.")
	}
	return nil
}

// Teams returns every team to an admin, and its own to any other key.
func (s *Service) Teams(ctx context.Context, caller sandbox.Caller) ([]sandbox.Team, error) {
	if caller.Admin {
		return s.catalog.Teams(ctx)
	}
	team, err := s.Team(ctx, caller, "")
	return []sandbox.Team{team}, err
}

// Team returns the caller's team, which an empty name means, or any team to an admin.
func (s *Service) Team(ctx context.Context, caller sandbox.Caller, name string) (sandbox.Team, error) {
	if err := requireScope(caller, sandbox.ScopeTeam); err != nil {
		return sandbox.Team{}, err
	}
	name = cmp.Or(name, caller.Team)
	if name != caller.Team && !caller.Admin {
		return sandbox.Team{}, catalog.TeamNotFound(name)
	}
	return s.catalog.Team(ctx, name)
}

// Usage returns what a team holds now, and what it has been given since it was made.
func (s *Service) Usage(ctx context.Context, caller sandbox.Caller, name string) (sandbox.Holdings, sandbox.Consumption, error) {
	team, err := s.Team(ctx, caller, name)
	if err != nil {
		return sandbox.Holdings{}, sandbox.Consumption{}, err
	}
	return s.catalog.Usage(ctx, team.ID, time.Now())
}

// CreateKey stores key, of which only Team, Name, Admin, Scopes and ExpiresAt
// count, and returns its secret: the only time that it is shown. A key can't
// make one that may do more, or that lasts longer.
func (s *Service) CreateKey(ctx context.Context, caller sandbox.Caller, key sandbox.Key) (_ sandbox.Key, secret string, err error) {
	team, err := s.Team(ctx, caller, key.Team)
	if err != nil {
		return sandbox.Key{}, "", err
	}
	if len(key.Scopes) == 0 {
		key.Scopes = caller.Scopes
	}
	if key.ExpiresAt.IsZero() || !caller.ExpiresAt.IsZero() && key.ExpiresAt.After(caller.ExpiresAt) {
		key.ExpiresAt = caller.ExpiresAt
	}
	if err := checkName("key", key.Name); err != nil {
		return sandbox.Key{}, "", err
	}
	if err := requireRightsOf(caller, key); err != nil {
		return sandbox.Key{}, "", err
	}
	if key.Admin && len(key.Scopes) > 0 {
		return sandbox.Key{}, "", invalid("an admin key has every scope").WithHint("Leave the scopes out.")
	}
	existing, err := s.catalog.Keys(ctx, team.ID, sandbox.PageRequest{Limit: maxTeamKeys})
	if err != nil {
		return sandbox.Key{}, "", err
	}
	if len(existing.Items) >= maxTeamKeys {
		return sandbox.Key{}, "", sandbox.Errorf(sandbox.CodeQuotaExceeded, "a team can have %d keys", maxTeamKeys).WithHint("Revoke one first.")
	}
	key.ID, key.Team, key.CreatedAt = sandbox.NewID("key_"), team.ID, time.Now()
	secret = NewKeySecret()
	noteSubject(ctx, key.ID)
	return key, secret, s.catalog.PutKey(ctx, key, hashKey(secret))
}

// requireRightsOf refuses a caller who may do less than key.
func requireRightsOf(caller sandbox.Caller, key sandbox.Key) error {
	if key.Admin {
		return RequireAdmin(caller)
	}
	scopes := key.Scopes
	if len(scopes) == 0 {
		scopes = sandbox.Scopes
	}
	for _, scope := range scopes {
		if !slices.Contains(sandbox.Scopes, scope) {
			return invalid("%.40q is not a scope", scope).WithHint("Use some of %v.", sandbox.Scopes)
		}
		if err := requireScope(caller, scope); err != nil {
			return err
		}
	}
	return nil
}

// Keys returns one page of a team's keys.
func (s *Service) Keys(ctx context.Context, caller sandbox.Caller, name string, p sandbox.PageRequest) (page sandbox.Page[sandbox.Key], err error) {
	team, err := s.Team(ctx, caller, name)
	if err != nil {
		return page, err
	}
	if p.Limit, err = pageSize(p.Limit); err != nil {
		return page, err
	}
	return s.catalog.Keys(ctx, team.ID, p)
}

// RevokeKey deletes a key, and ends the requests that it has open.
func (s *Service) RevokeKey(ctx context.Context, caller sandbox.Caller, id string) error {
	if err := requireScope(caller, sandbox.ScopeTeam); err != nil {
		return err
	}
	key, err := s.catalog.Key(ctx, id)
	if err != nil {
		return err
	}
	if key.Team != caller.Team && !caller.Admin {
		return catalog.KeyNotFound()
	}
	if err := requireRightsOf(caller, key); err != nil {
		return err
	}
	if id == firstKeyID {
		return sandbox.Errorf(sandbox.CodeConflict, "the server's own admin key would come back at its next start").
			WithHint("Replace it: change BRIG_API_KEY or delete admin.key, and restart the server.")
	}
	if err := s.catalog.DeleteKey(ctx, id); err != nil {
		return err
	}
	s.requests.cancel(id, requestOf(ctx))
	return nil
}
