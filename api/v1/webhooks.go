package v1

import "time"

// HeaderEventsAfter tells the seq that an event stream begins after.
const HeaderEventsAfter = "Brig-Events-After"

// Webhook sends a team's events to a URL, each as a signed POST of an [Event].
type Webhook struct {
	ID        string    `json:"id"`
	URL       string    `json:"url"`
	Types     []string  `json:"types,omitempty" doc:"Absent if every event is sent."`
	CreatedAt time.Time `json:"created_at"`
	Failures  int       `json:"failures" doc:"The failed tries since the last success."`
	LastError string    `json:"last_error,omitempty"`
	Secret    string    `json:"secret,omitempty" doc:"For a Standard Webhooks library. Given once, when the webhook is made."`
}

// CreateWebhookRequest makes a webhook.
type CreateWebhookRequest struct {
	URL   string   `json:"url"`
	Types []string `json:"types,omitempty" doc:"The types of event to send. The default is all."`
}
