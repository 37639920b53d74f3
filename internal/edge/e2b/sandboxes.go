package e2b

import (
	"cmp"
	"net/http"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// envdVersion is the version of E2B's agent whose every feature is served here.
const envdVersion = "0.6.13"

// identity is what every description of a sandbox starts with. Python's client
// demands clientID, though nothing reads it.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias,omitempty"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
}

func identityOf(sb sandbox.Sandbox) identity {
	return identity{SandboxID: sb.ID, TemplateID: sb.TemplateID, Alias: sb.TemplateName, ClientID: sb.Node, EnvdVersion: envdVersion}
}

// access is how to reach the inside of a sandbox. It never changes.
type access struct {
	EnvdAccessToken    string `json:"envdAccessToken"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
	Domain             string `json:"domain,omitempty"`
}

func (e *edge) accessTo(r *request, sb sandbox.Sandbox) access {
	tokens := e.service.Tokens(r.caller, sb)
	return access{EnvdAccessToken: tokens.Sandbox, TrafficAccessToken: tokens.Port, Domain: e.options.Domain}
}

type connection struct {
	identity
	access
}

func (e *edge) connection(r *request, sb sandbox.Sandbox) connection {
	return connection{identityOf(sb), e.accessTo(r, sb)}
}

type summary struct {
	identity
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	CPUCount     int               `json:"cpuCount"`
	MemoryMB     int               `json:"memoryMB"`
	DiskSizeMB   int               `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts []volumeMount     `json:"volumeMounts"`
}

func summarize(sb sandbox.Sandbox) summary {
	s := summary{
		identity: identityOf(sb), State: "running", StartedAt: sb.CreatedAt.UTC(),
		// E2B has no sandbox without an end.
		EndAt:    cmp.Or(sb.Deadline.UTC(), sb.CreatedAt.UTC().AddDate(100, 0, 0)),
		CPUCount: sb.Resources.CPUs, MemoryMB: sb.Resources.MemoryMiB, DiskSizeMB: sb.Resources.DiskMiB, Metadata: sb.Labels,
		VolumeMounts: convertAll(sb.Volumes, describeMount),
	}
	if sb.AppearsPaused() {
		s.State, s.EndAt = "paused", sb.StateSince.UTC()
	}
	return s
}

type lifecycleDetail struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

// find returns the sandbox in r's path. To E2B, one that has ended does not exist.
func (e *edge) find(r *request) (sandbox.Sandbox, error) {
	return e.service.GetLive(r.Context(), r.caller, r.PathValue("id"))
}

// findRunning is find for what E2B refuses to do to a paused sandbox.
func (e *edge) findRunning(r *request) (sandbox.Sandbox, error) {
	sb, err := e.find(r)
	if err == nil && sb.AppearsPaused() {
		err = pausedError(sb.ID)
	}
	return sb, err
}

func pausedError(id string) error {
	return sandbox.Errorf(sandbox.CodeSandboxPaused, "sandbox %s is paused", id).WithHint("Connect to it to resume it.")
}

func (e *edge) getSandbox(w http.ResponseWriter, r *request) error {
	sb, err := e.find(r)
	if err != nil {
		return err
	}
	lifecycle := lifecycleDetail{OnTimeout: "pause", AutoResume: sb.Lifecycle.AutoWake}
	if sb.Lifecycle.OnTimeout == sandbox.TimeoutEnd {
		lifecycle.OnTimeout = "kill"
	}
	return writeJSON(w, http.StatusOK, struct {
		summary
		access
		networkDetail
		Lifecycle lifecycleDetail `json:"lifecycle"`
	}{summarize(sb), e.accessTo(r, sb), describeNetwork(e.service.NetworkOf(sb)), lifecycle})
}

func (e *edge) killSandbox(w http.ResponseWriter, r *request) error {
	sb, err := e.find(r)
	if err != nil {
		return err
	}
	return noContent(w, e.service.Delete(r.Context(), r.caller, sb.ID))
}

// health is reached only if the sandbox is running, or would wake.
func (*edge) health(w http.ResponseWriter, r *request) error {
	if forInterpreter(r) {
		return writeJSON(w, http.StatusOK, "OK")
	}
	return noContent(w, nil)
}

// listTeams gives the CLI the one team that a key belongs to.
func (*edge) listTeams(w http.ResponseWriter, r *request) error {
	type team struct {
		TeamID    string `json:"teamID"`
		Name      string `json:"name"`
		APIKey    string `json:"apiKey"`
		IsDefault bool   `json:"isDefault"`
	}
	return writeJSON(w, http.StatusOK, []team{{r.caller.Team, r.caller.Team, apiKey(r), true}})
}
