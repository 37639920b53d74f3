package sandbox

// DefaultTeam is the team of the first admin key.
const DefaultTeam = "default"

// Caller is who makes a request. Only package control makes one.
type Caller struct {
	Team string
	// KeyID is set if the caller presented a key.
	KeyID string
	// Admin keys manage the installation.
	Admin bool
	// SandboxID is set if the caller presented a sandbox's token, which gives
	// the commands and files of that sandbox and nothing else.
	SandboxID string
}
