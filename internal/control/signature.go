package control

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxSignatureSearches bounds the processors that forged signatures can keep busy.
const maxSignatureSearches = 2

// SignedURL is the URL of a file, which a client signed with a sandbox's token
// in the way of E2B's SDKs.
type SignedURL struct {
	// SandboxID is empty if the URL names no sandbox.
	SandboxID  string
	Path, User string
	// Write is set for an upload.
	Write bool
	// Expires is a Unix time in decimal, or empty for never.
	Expires   string
	Signature string
}

func (u SignedURL) signedWith(token string) bool {
	operation := "read"
	if u.Write {
		operation = "write"
	}
	parts := []string{u.Path, operation, u.User, token}
	if u.Expires != "" {
		parts = append(parts, u.Expires)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return equalSecrets(u.Signature, "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
}

func (u SignedURL) expired() bool {
	if u.Expires == "" {
		return false
	}
	until, err := strconv.ParseInt(u.Expires, 10, 64)
	return err != nil || until < time.Now().Unix()
}

// AuthenticateSignedURL is [Service.AuthenticateToken] for a signature made with
// the token. The edge must use the caller only for the operation that u names.
func (s *Service) AuthenticateSignedURL(ctx context.Context, u SignedURL) (sandbox.Caller, sandbox.Sandbox, error) {
	id, version, err := s.findSigner(ctx, u)
	switch {
	case err != nil:
		return sandbox.Caller{}, sandbox.Sandbox{}, err
	case id == "":
		return sandbox.Caller{}, sandbox.Sandbox{}, sandbox.Errorf(sandbox.CodeUnauthenticated, "the signature is not valid")
	case u.expired():
		return sandbox.Caller{}, sandbox.Sandbox{}, sandbox.Errorf(sandbox.CodeUnauthenticated, "signature is already expired")
	}
	return s.actAsSandbox(ctx, id, version)
}

// findSigner returns the sandbox whose token signed u, and that token's version. The id is "" if none did.
func (s *Service) findSigner(ctx context.Context, u SignedURL) (id string, version int64, err error) {
	if u.SandboxID == "" {
		return s.searchSigner(ctx, u)
	}
	sb, err := s.catalog.Sandbox(ctx, u.SandboxID)
	if sandbox.IsServerFault(err) {
		return "", 0, err
	}
	if !u.signedWith(s.sandboxToken(u.SandboxID, sb.TokenVersion)) {
		return "", 0, nil
	}
	return u.SandboxID, sb.TokenVersion, nil
}

// searchSigner is findSigner for a URL that names no sandbox. It tries every one that has not ended, resident ones first.
func (s *Service) searchSigner(ctx context.Context, u SignedURL) (id string, version int64, err error) {
	select {
	case s.signatureSearches <- struct{}{}:
		defer func() { <-s.signatureSearches }()
	case <-ctx.Done():
		return "", 0, ctx.Err()
	}
	for _, states := range [][]sandbox.State{{sandbox.Running, sandbox.Frozen}, {sandbox.Suspended}} {
		versions, err := s.catalog.TokenVersions(ctx, sandbox.Query{States: states})
		if err != nil {
			return "", 0, err
		}
		for id, version := range versions {
			if u.signedWith(s.sandboxToken(id, version)) {
				return id, version, nil
			}
		}
	}
	return "", 0, nil
}
