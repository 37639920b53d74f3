package control

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const tokenPrefix = "brs_"

// sign returns a secret that only this installation can derive for purpose and subject.
func (s *Service) sign(purpose, subject string) string {
	mac := hmac.New(sha256.New, s.tokenKey)
	mac.Write([]byte(purpose + "\x00" + subject))
	return hex.EncodeToString(mac.Sum(nil)[:20])
}

func equalSecrets(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }

// versionSuffix is empty for a sandbox's first tokens.
func versionSuffix(version int64) string {
	if version == 0 {
		return ""
	}
	return "_" + strconv.FormatInt(version, 10)
}

func (s *Service) sandboxToken(id string, version int64) string {
	suffix := versionSuffix(version)
	return tokenPrefix + id + "_" + s.sign("sandbox", id+suffix) + suffix
}

func (s *Service) portToken(sb sandbox.Sandbox) string {
	return s.sign("traffic", sb.ID+versionSuffix(sb.TokenVersion))
}

func (s *Service) volumeToken(id string) string { return s.sign("volume", id) }

// Tokens are a sandbox's credentials. They are the same until [Service.RotateTokens].
type Tokens struct {
	// Sandbox gives the sandbox's commands and files.
	Sandbox string
	// Port opens the sandbox's ports. It is empty while they are public.
	Port string
}

// Tokens returns those of a sandbox's tokens that caller may have: both to a
// key that manages the sandbox, and to the sandbox's own token only itself.
func (s *Service) Tokens(caller sandbox.Caller, sb sandbox.Sandbox) Tokens {
	var tokens Tokens
	manages := caller.Team == sb.Team && caller.Has(sandbox.ScopeSandboxes)
	if manages || caller.SandboxID == sb.ID && caller.TokenVersion == sb.TokenVersion {
		tokens.Sandbox = s.sandboxToken(sb.ID, sb.TokenVersion)
	}
	if manages && !s.NetworkOf(sb).PublicPorts {
		tokens.Port = s.portToken(sb)
	}
	return tokens
}

// RotateTokens gives a sandbox new tokens, and ends the requests that were made with the old ones.
func (s *Service) RotateTokens(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Sandbox, error) {
	old, err := s.getForKey(ctx, caller, ref)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	sb, err := s.node.Update(ctx, old.ID, sandbox.Update{RotateTokens: true})
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	if sb.TokenVersion == old.TokenVersion {
		return sandbox.Sandbox{}, sandbox.Errorf(sandbox.CodeUnsupported, "the sandbox's node runs a release that can't rotate tokens").
			WithHint("Ask the operator to finish the upgrade.")
	}
	s.requests.cancelRotated(map[string]int64{sb.ID: sb.TokenVersion})
	return sb, nil
}

// VolumeToken returns the credential for the files of one volume, and nothing
// else. It is empty unless caller manages the volume.
func (s *Service) VolumeToken(caller sandbox.Caller, v sandbox.Volume) string {
	if caller.Team != v.Team || !caller.Has(sandbox.ScopeVolumes) {
		return ""
	}
	return s.volumeToken(v.ID)
}

// AuthenticateToken is [Service.Authenticate] for a sandbox's token alone, and
// also returns the sandbox. Unless id is empty, the token must be that sandbox's.
func (s *Service) AuthenticateToken(ctx context.Context, id, token string) (sandbox.Caller, sandbox.Sandbox, error) {
	// A token is brs_ID_SIGNATURE, and then _VERSION unless it is the first.
	parts := append(strings.SplitN(strings.TrimPrefix(token, tokenPrefix), "_", 3), "", "")
	id = cmp.Or(id, parts[0])
	version, _ := strconv.ParseInt(parts[2], 10, 64)
	if !equalSecrets(token, s.sandboxToken(id, version)) {
		return sandbox.Caller{}, sandbox.Sandbox{}, unauthenticated("the sandbox token is not valid")
	}
	return s.actAsSandbox(ctx, id, version)
}

// actAsSandbox completes the authentication of a request that has shown a version of one sandbox's token.
func (s *Service) actAsSandbox(ctx context.Context, id string, version int64) (sandbox.Caller, sandbox.Sandbox, error) {
	sb, err := s.catalog.Sandbox(ctx, id)
	if err != nil {
		return sandbox.Caller{}, sandbox.Sandbox{}, err
	}
	if sb.TokenVersion != version {
		return sandbox.Caller{}, sandbox.Sandbox{}, unauthenticated("the sandbox token has been rotated")
	}
	caller, err := s.acceptAsSandbox(ctx, sb)
	return caller, sb, err
}

// acceptAsSandbox accepts a caller that may use the commands and files of sb, and nothing else.
func (s *Service) acceptAsSandbox(ctx context.Context, sb sandbox.Sandbox) (sandbox.Caller, error) {
	caller, err := s.acceptCaller(ctx, sandbox.Caller{Team: sb.Team, SandboxID: sb.ID, TokenVersion: sb.TokenVersion})
	if err != nil {
		return caller, err
	}
	// The request may keep the record for as long as it lasts.
	size := 0
	for _, values := range []map[string]string{sb.Env, sb.Labels} {
		for name, value := range values {
			size += len(name) + len(value)
		}
	}
	return caller, budget.Take(ctx, int64(size))
}
