package sandbox

import "time"

// Team owns sandboxes and all that belongs with them.
type Team struct {
	// ID is also the team's name.
	ID        string    `json:"id"`
	Quota     Quota     `json:"quota,omitzero"`
	CreatedAt time.Time `json:"created_at"`
}

// Quota bounds what a team holds. A zero field is no bound.
type Quota struct {
	// Sandboxes, CPUs and MemoryMiB bound the resident sandboxes together.
	Sandboxes int64 `json:"sandboxes,omitempty"`
	CPUs      int64 `json:"cpus,omitempty"`
	MemoryMiB int64 `json:"memory_mib,omitempty"`
	// StorageMiB bounds [Holdings.StorageMiB].
	StorageMiB int64 `json:"storage_mib,omitempty"`
	// RequestsPerSecond replaces the server's rate limit.
	RequestsPerSecond int64 `json:"requests_per_second,omitempty"`
}

// Holdings is what a team has now, in the terms of its quota.
type Holdings struct {
	Sandboxes, CPUs, MemoryMiB int64
	// StorageMiB is the sizes of the team's volumes, template layers and
	// checkpoints, and of each sandbox's largest other snapshot.
	StorageMiB int64
}

// Consumption is what a team's sandboxes have been given since the team was made.
type Consumption struct {
	Created        int64
	RunningSeconds float64
	// CPUSeconds counts running sandboxes, and MemoryGiBSeconds frozen ones too.
	CPUSeconds, MemoryGiBSeconds float64
}

// Add counts the time that sb has spent in its state, up to until.
func (c *Consumption) Add(sb Sandbox, until time.Time) {
	seconds := max(until.Sub(sb.StateSince).Seconds(), 0)
	if sb.State == Running {
		c.RunningSeconds += seconds
		c.CPUSeconds += seconds * float64(sb.Resources.CPUs)
	}
	if sb.State.Resident() {
		c.MemoryGiBSeconds += seconds * float64(sb.Resources.MemoryMiB) / 1024
	}
}

// Scope is one area of the API that a key may use.
type Scope string

// The scopes.
const (
	ScopeSandboxes Scope = "sandboxes"
	ScopeTemplates Scope = "templates"
	ScopeVolumes   Scope = "volumes"
	ScopeSecrets   Scope = "secrets"
	// ScopeTeam is the team's keys, usage, audit log and webhooks.
	ScopeTeam Scope = "team"
)

// Scopes lists every scope.
var Scopes = []Scope{ScopeSandboxes, ScopeTemplates, ScopeVolumes, ScopeSecrets, ScopeTeam}

// Key is an API key, without its secret.
type Key struct {
	ID    string `json:"id"`
	Team  string `json:"team"`
	Name  string `json:"name,omitempty"`
	Admin bool   `json:"admin,omitempty"`
	// Scopes is empty for a key that has them all, future ones included.
	Scopes    []Scope   `json:"scopes,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is zero for a key that lasts until it is revoked.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// AuditEntry is one request that a key made to change something.
type AuditEntry struct {
	// ID is the request's id.
	ID     string    `json:"id"`
	At     time.Time `json:"at"`
	Team   string    `json:"team"`
	KeyID  string    `json:"key_id"`
	Method string    `json:"method"`
	Path   string    `json:"path"`
	// Subject is the id of what the request made, if the path does not name it.
	Subject string `json:"subject,omitempty"`
	Status  int    `json:"status"`
	Address string `json:"address"`
}

// Lease keeps sandboxes only for as long as it is renewed.
type Lease struct {
	ID, Team  string
	TTL       time.Duration
	ExpiresAt time.Time
}
