package v1

import "time"

// Secret describes a credential that the gateway puts into a sandbox's requests. Its value can't be read.
type Secret struct {
	ID        string            `json:"id"`
	Name      string            `json:"name"`
	Hosts     []string          `json:"hosts,omitempty" doc:"If present, the only hosts that a policy can send it to."`
	Labels    map[string]string `json:"labels,omitempty"`
	Version   int64             `json:"version" doc:"Starts at 1 and grows with every new value."`
	CreatedAt time.Time         `json:"created_at"`
	UpdatedAt time.Time         `json:"updated_at"`
}

// CreateSecretRequest describes a new secret.
type CreateSecretRequest struct {
	Name   string            `json:"name" doc:"Kept in lower case. A policy refers to it as ${secrets.NAME}."`
	Value  string            `json:"value"`
	Hosts  []string          `json:"hosts,omitempty" doc:"The only names and *.names that a policy can send it to. The default is any."`
	Labels map[string]string `json:"labels,omitempty"`
}

// UpdateSecretRequest replaces what it sets. An empty list or map clears; nil keeps.
type UpdateSecretRequest struct {
	Value  *string           `json:"value,omitempty" doc:"Running sandboxes use it from their next request on."`
	Hosts  []string          `json:"hosts,omitzero"`
	Labels map[string]string `json:"labels,omitzero"`
}
