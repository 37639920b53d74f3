package sandbox

import "time"

// Team owns sandboxes and all that belongs with them.
type Team struct {
	ID        string    `json:"id"`
	CreatedAt time.Time `json:"created_at"`
}

// Key is an API key, without its secret.
type Key struct {
	ID        string    `json:"id"`
	Team      string    `json:"team"`
	Name      string    `json:"name,omitempty"`
	Admin     bool      `json:"admin,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}
