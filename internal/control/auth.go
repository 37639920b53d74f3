package control

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	keyPrefix = "e2b_"

	// firstKeyID names the key that the server is started with.
	firstKeyID = "key_admin"
)

// keyPattern is the only form that E2B's Python client accepts.
var keyPattern = regexp.MustCompile(`^e2b_[0-9a-f]{40}$`)

// NewKeySecret returns the secret of a new API key.
func NewKeySecret() string { return keyPrefix + randomHex(20) }

// CheckKeySecret fails if secret does not have the form of an API key.
func CheckKeySecret(secret string) error {
	if !keyPattern.MatchString(secret) {
		return errors.New("a key is e2b_ and 40 lower-case hex digits; make one with: echo e2b_$(openssl rand -hex 20)")
	}
	return nil
}

func randomHex(bytes int) string {
	raw := make([]byte, bytes)
	rand.Read(raw)
	return hex.EncodeToString(raw)
}

// hashKey needs no salt or stretching: a key has 160 random bits.
func hashKey(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func (s *Service) bootstrap(ctx context.Context) error {
	if err := CheckKeySecret(s.config.AdminKey); err != nil {
		return err
	}
	now := time.Now()
	hash := hashKey(s.config.AdminKey)
	if err := s.catalog.EnsureTeam(ctx, sandbox.Team{ID: sandbox.DefaultTeam, CreatedAt: now}); err != nil {
		return err
	}
	if _, err := s.catalog.KeyByHash(ctx, hash); sandbox.CodeOf(err) != sandbox.CodeNotFound {
		return err
	}
	return s.catalog.PutKey(ctx, sandbox.Key{ID: firstKeyID, Team: sandbox.DefaultTeam, Name: "admin", Admin: true, CreatedAt: now}, hash)
}

// Authenticate returns the caller who holds credential: an API key or a
// sandbox's token. It also applies the caller's rate limit.
func (s *Service) Authenticate(ctx context.Context, credential string) (sandbox.Caller, error) {
	if strings.HasPrefix(credential, tokenPrefix) {
		caller, _, err := s.AuthenticateToken(ctx, "", credential)
		return caller, err
	}
	return s.AuthenticateKey(ctx, credential)
}

// AuthenticateKey is [Service.Authenticate] for an API key alone.
func (s *Service) AuthenticateKey(ctx context.Context, secret string) (sandbox.Caller, error) {
	if secret == "" {
		return sandbox.Caller{}, unauthenticated("the request has no API key")
	}
	key, err := s.catalog.KeyByHash(ctx, hashKey(secret))
	if sandbox.CodeOf(err) == sandbox.CodeNotFound {
		return sandbox.Caller{}, unauthenticated("the API key is not valid")
	}
	if err != nil {
		return sandbox.Caller{}, err
	}
	if expired(key) {
		return sandbox.Caller{}, unauthenticated("the API key has expired")
	}
	return s.acceptCaller(ctx, sandbox.Caller{Team: key.Team, KeyID: key.ID, Scopes: key.Scopes, ExpiresAt: key.ExpiresAt, Admin: key.Admin})
}

func unauthenticated(message string) error {
	return sandbox.Errorf(sandbox.CodeUnauthenticated, "%s", message).
		WithHint("Send a key as `Authorization: Bearer KEY`. `brig env` on the server prints one.")
}

// Locate returns the sandbox with id, of any team, to an edge whose clients
// send neither key nor token. The edge must not reveal more than its route allows.
func (s *Service) Locate(ctx context.Context, id string) (sandbox.Sandbox, error) {
	return s.catalog.Sandbox(ctx, id)
}

// requireScope refuses a sandbox's token, and a key that lacks scope.
func requireScope(caller sandbox.Caller, scope sandbox.Scope) error {
	if caller.KeyID == "" {
		return sandbox.Errorf(sandbox.CodeForbidden, "a sandbox's token gives only that sandbox's commands and files").
			WithHint("Use an API key.")
	}
	if !caller.Has(scope) {
		return sandbox.Errorf(sandbox.CodeForbidden, "this key lacks the %s scope", scope).
			WithHint("Use a key that has it: `brig key create --scope %s`.", scope)
	}
	return nil
}

// RequireAdmin refuses all but admin keys.
func RequireAdmin(caller sandbox.Caller) error {
	if !caller.Admin {
		return sandbox.Errorf(sandbox.CodeForbidden, "only an admin may do this").WithHint("Use an admin key.")
	}
	return nil
}
