package sandbox

import "time"

// Webhook sends a team's events to a URL.
type Webhook struct {
	ID   string `json:"id"`
	Team string `json:"team"`
	URL  string `json:"url"`
	// Types is empty to send every event.
	Types     []EventType `json:"types,omitempty"`
	CreatedAt time.Time   `json:"created_at"`

	// Delivered is the Seq of the last event that was sent or passed over.
	Delivered int64 `json:"delivered"`
	// Failures counts the failed tries since the last success, and LastError says why.
	Failures  int       `json:"failures,omitempty"`
	LastError string    `json:"last_error,omitempty"`
	RetryAt   time.Time `json:"retry_at,omitzero"`
}
