package control

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strings"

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

func (s *Service) sandboxToken(id string) string {
	return tokenPrefix + id + "_" + s.sign("sandbox", id)
}

func (s *Service) portToken(id string) string { return s.sign("traffic", id) }

func (s *Service) volumeToken(id string) string { return s.sign("volume", id) }

// Tokens are a sandbox's credentials. They are the same for its whole life.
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
	if manages || caller.SandboxID == sb.ID {
		tokens.Sandbox = s.sandboxToken(sb.ID)
	}
	if manages && !s.NetworkOf(sb).PublicPorts {
		tokens.Port = s.portToken(sb.ID)
	}
	return tokens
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
	if id == "" {
		id, _, _ = strings.Cut(strings.TrimPrefix(token, tokenPrefix), "_")
	}
	if !equalSecrets(token, s.sandboxToken(id)) {
		return sandbox.Caller{}, sandbox.Sandbox{}, unauthenticated("the sandbox token is not valid")
	}
	return s.actAsSandbox(ctx, id)
}

// actAsSandbox completes the authentication of a request that has shown its right to one sandbox.
func (s *Service) actAsSandbox(ctx context.Context, id string) (sandbox.Caller, sandbox.Sandbox, error) {
	sb, err := s.catalog.Sandbox(ctx, id)
	if err != nil {
		return sandbox.Caller{}, sandbox.Sandbox{}, err
	}
	caller, err := s.acceptCaller(ctx, sandboxCaller(sb))
	return caller, sb, err
}

// sandboxCaller may use the commands and files of sb, and nothing else.
func sandboxCaller(sb sandbox.Sandbox) sandbox.Caller {
	return sandbox.Caller{Team: sb.Team, SandboxID: sb.ID}
}
