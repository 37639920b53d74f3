package v1

import "time"

// Lease keeps its sandboxes only for as long as it is renewed.
type Lease struct {
	ID        string    `json:"id"`
	TTL       Seconds   `json:"ttl_seconds"`
	ExpiresAt time.Time `json:"expires_at"`
}

// CreateLeaseRequest takes a lease.
type CreateLeaseRequest struct {
	TTL Seconds `json:"ttl_seconds" doc:"How long it lasts from each renewal: one second to one day."`
}

// BatchRequest makes several sandboxes with the same settings.
type BatchRequest struct {
	CreateSandboxRequest
	Count int `json:"count" minimum:"1" maximum:"100"`
}
