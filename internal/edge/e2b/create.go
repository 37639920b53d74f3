package e2b

import (
	"cmp"
	"net/http"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// E2B's default timeouts.
const (
	defaultTimeout = 300 * time.Second
	// shortTimeout is that of a fork, and of the first generation's create.
	shortTimeout = 15 * time.Second
)

// mcpTemplate is what clients ask for when they are given MCP servers and no template.
const mcpTemplate = "mcp-gateway"

// seconds is a timeout as E2B's clients send it.
type seconds struct {
	Timeout *int32 `json:"timeout"`
}

// or returns the timeout. E2B's zero means at once, while control's means never.
func (s seconds) or(absent time.Duration) time.Duration {
	if s.Timeout == nil {
		return absent
	}
	return cmp.Or(time.Duration(*s.Timeout)*time.Second, time.Nanosecond)
}

type createBody struct {
	TemplateID string `json:"templateID"`
	seconds
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	Secure          *bool             `json:"secure"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	// MCP needs nothing of the server: the client starts the template's own gateway.
	MCP map[string]any `json:"mcp"`
	IAM struct {
		Tokens map[string]any `json:"tokens"`
	} `json:"iam"`
	VolumeMounts []volumeMount `json:"volumeMounts"`
	networkBody
}

func (b createBody) check() error {
	switch {
	case b.Secure != nil && !*b.Secure:
		return unsupported("secure: false", "every sandbox has an access token").WithHint("Leave the option out: the SDK sends the token by itself.")
	case len(b.IAM.Tokens) > 0:
		return unsupported("iam", "it issues no identity tokens").WithHint("Store a credential as a secret instead.")
	case b.AutoResume.Enabled && b.lifecycle().OnTimeout != sandbox.TimeoutSuspend:
		return invalid("autoResume needs autoPause, with the memory kept")
	}
	return nil
}

// lifecycle has E2B's defaults: nothing happens to a sandbox before its
// deadline, and it is never rewound, which E2B's clients could not be told.
func (b createBody) lifecycle() *sandbox.Lifecycle {
	lifecycle := &sandbox.Lifecycle{OnTimeout: sandbox.TimeoutEnd, AutoWake: b.AutoResume.Enabled, WakeTimeout: max(b.or(0), defaultTimeout)}
	if b.AutoPause {
		lifecycle.OnTimeout = sandbox.TimeoutSuspend
		if b.AutoPauseMemory != nil && !*b.AutoPauseMemory {
			lifecycle.OnTimeout = sandbox.TimeoutSuspendFiles
		}
	}
	return lifecycle
}

func (e *edge) createSandboxV1(w http.ResponseWriter, r *request) error {
	return e.createSandbox(w, r, shortTimeout)
}

func (e *edge) createSandboxV2(w http.ResponseWriter, r *request) error {
	return e.createSandbox(w, r, defaultTimeout)
}

func (e *edge) createSandbox(w http.ResponseWriter, r *request, timeout time.Duration) error {
	var body createBody
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	if err := body.check(); err != nil {
		return err
	}
	network, err := body.network(e.service.PublicPortsAllowed())
	if err != nil {
		return err
	}
	create := control.CreateRequest{
		Template: body.TemplateID, Env: body.EnvVars, Labels: body.Metadata,
		Timeout: body.or(timeout), Lifecycle: body.lifecycle(), Network: network,
		Volumes: convertAll(body.VolumeMounts, volumeMount.requested), IdempotencyKey: r.Header.Get("Idempotency-Key"),
	}
	sb, _, err := e.service.Create(r.Context(), r.caller, create)
	if code := sandbox.CodeOf(err); code == sandbox.CodeTemplateNotFound || code == sandbox.CodeInvalid || code == sandbox.CodeConflict {
		// To E2B, a snapshot is a template. A repeat of such a request conflicts with the first, which went on from here.
		if snap, missing := e.service.Snapshot(r.Context(), r.caller, body.TemplateID); missing == nil {
			create.Template, create.Snapshot = "", snap.ID
			sb, _, err = e.service.Create(r.Context(), r.caller, create)
		} else if body.TemplateID == mcpTemplate && code == sandbox.CodeTemplateNotFound {
			return unsupported("mcp", "it has no hosted catalogue of MCP servers").
				WithHint("Build a template that has an mcp-gateway program, or start MCP servers as commands.")
		}
	}
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, e.connection(r, sb))
}
