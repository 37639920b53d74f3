package sandbox

import (
	"slices"
	"time"
)

// DefaultTeam is the team of the first admin key.
const DefaultTeam = "default"

// Caller is who makes a request. Only package control makes one.
type Caller struct {
	Team string
	// KeyID is set if the caller presented a key. Scopes and ExpiresAt are the key's.
	KeyID     string
	Scopes    []Scope
	ExpiresAt time.Time
	// Admin keys manage the installation.
	Admin bool
	// SandboxID is set if the caller presented a sandbox's token, which gives
	// the commands and files of that sandbox and nothing else.
	SandboxID string
	// TokenVersion is the sandbox's when it did.
	TokenVersion int64
}

// Has reports whether the caller holds a key with scope.
func (c Caller) Has(scope Scope) bool {
	return c.KeyID != "" && (len(c.Scopes) == 0 || slices.Contains(c.Scopes, scope))
}
