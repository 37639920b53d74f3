package e2b

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// defaultImage is what E2B's clients name when the user names none. base stands in for it.
const defaultImage = "e2bdev/base"

func (e *edge) createBuild(w http.ResponseWriter, r *request) error {
	var body struct {
		Name          string   `json:"name"`
		Alias         string   `json:"alias"`
		Tags          []string `json:"tags"`
		CPUCount      int      `json:"cpuCount"`
		MemoryMB      int      `json:"memoryMB"`
		MinFreeDiskMB int      `json:"minFreeDiskMb"`
		// TeamID is the key's own.
		TeamID string `json:"teamID"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	size := sandbox.Resources{CPUs: body.CPUCount, MemoryMiB: body.MemoryMB}
	// All of a sandbox's disk is free at first: the image is not on it.
	if body.MinFreeDiskMB > e.service.TemplateSize(size).DiskMiB {
		size.DiskMiB = body.MinFreeDiskMB
	}
	b, err := e.service.CreateBuild(r.Context(), r.caller, control.BuildRequest{Template: cmp.Or(body.Name, body.Alias), Tags: body.Tags, Resources: size})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusAccepted, struct {
		templateNames
		BuildID string   `json:"buildID"`
		Tags    []string `json:"tags"`
	}{nameTemplate(sandbox.Template{ID: b.TemplateID, Team: b.Team, Name: b.TemplateName}), b.ID, b.Tags})
}

func (e *edge) grantUpload(w http.ResponseWriter, r *request) error {
	grant, present, err := e.service.GrantUpload(r.Context(), r.caller, r.PathValue("hash"))
	if err != nil {
		return err
	}
	address := url.URL{Scheme: "http", Host: r.Host, Path: "/templates/uploads", RawQuery: "grant=" + url.QueryEscape(grant)}
	if httpx.OverTLS(r.Request) {
		address.Scheme = "https"
	}
	return writeJSON(w, http.StatusCreated, struct {
		Present bool   `json:"present"`
		URL     string `json:"url"`
	}{present, address.String()})
}

func (e *edge) uploadBuildFiles(w http.ResponseWriter, r *request) error {
	if err := e.service.UploadWithGrant(r.Context(), r.query.Get("grant"), httpx.Upload(w, r.Request)); err != nil {
		return err
	}
	w.WriteHeader(http.StatusOK)
	return nil
}

type registryBody struct {
	Type               string `json:"type"`
	Username           string `json:"username"`
	Password           string `json:"password"`
	ServiceAccountJSON string `json:"serviceAccountJson"`
	AWSAccessKeyID     string `json:"awsAccessKeyId"`
	AWSSecretAccessKey string `json:"awsSecretAccessKey"`
	AWSRegion          string `json:"awsRegion"`
}

func (b *registryBody) credentials() ([]sandbox.RegistryCredential, error) {
	switch {
	case b == nil:
		return nil, nil
	case b.Type == "registry":
		return []sandbox.RegistryCredential{{Username: b.Username, Password: b.Password}}, nil
	case b.Type == "gcp":
		return []sandbox.RegistryCredential{{Username: "_json_key", Password: b.ServiceAccountJSON}}, nil
	default:
		return nil, unsupported("fromImageRegistry", "give a username and a password; for AWS they are AWS and the output of `aws ecr get-login-password`")
	}
}

type stepBody struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash"`
	Force     bool     `json:"force"`
	// The client has acted on these already.
	ForceUpload     bool `json:"forceUpload"`
	ResolveSymlinks bool `json:"resolveSymlinks"`
	Gzip            bool `json:"gzip"`
}

func (e *edge) startBuild(w http.ResponseWriter, r *request) error {
	var body struct {
		FromImage    string        `json:"fromImage"`
		FromTemplate string        `json:"fromTemplate"`
		Registry     *registryBody `json:"fromImageRegistry"`
		Steps        []stepBody    `json:"steps"`
		StartCmd     string        `json:"startCmd"`
		ReadyCmd     string        `json:"readyCmd"`
		Force        bool          `json:"force"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	credentials, err := body.Registry.credentials()
	if err != nil {
		return err
	}
	spec := sandbox.BuildSpec{
		FromImage: body.FromImage, FromTemplate: body.FromTemplate, Credentials: credentials, WithUser: true,
		StartCommand: body.StartCmd, ReadyCommand: body.ReadyCmd, NoCache: body.Force,
	}
	if strings.TrimSuffix(body.FromImage, ":latest") == defaultImage {
		spec.FromImage, spec.Credentials = "", nil
	}
	for _, step := range body.Steps {
		spec.Steps = append(spec.Steps, sandbox.BuildStep{Kind: sandbox.StepKind(strings.ToUpper(step.Type)), Args: step.Args, Upload: step.FilesHash, NoCache: step.Force})
	}
	if _, err := e.service.StartBuild(r.Context(), r.caller, r.PathValue("build"), spec); err != nil {
		return err
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func buildStatus(b sandbox.Build) string {
	if b.Failure != nil {
		return "error"
	}
	return string(b.Status)
}

type buildLogEntry struct {
	Timestamp time.Time        `json:"timestamp"`
	Level     sandbox.LogLevel `json:"level"`
	Message   string           `json:"message"`
	Step      string           `json:"step,omitempty"`
}

type buildReason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

func (e *edge) getBuildStatus(w http.ResponseWriter, r *request) error {
	offset, err := intParameter(r, "logsOffset", 0, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	page, err := pageRequest(r)
	if err != nil {
		return err
	}
	b, entries, err := e.service.BuildLog(r.Context(), r.caller, r.PathValue("build"), int(offset), page.Limit, false)
	if err != nil {
		return err
	}
	var reason *buildReason
	if f := b.Failure; f != nil {
		reason = &buildReason{Message: describe(&sandbox.Error{Code: f.Code, Message: f.Message, Hint: f.Hint}), Step: f.Step}
	}
	return writeJSON(w, http.StatusOK, struct {
		TemplateID string          `json:"templateID"`
		BuildID    string          `json:"buildID"`
		Status     string          `json:"status"`
		LogEntries []buildLogEntry `json:"logEntries"`
		Logs       []string        `json:"logs"`
		Reason     *buildReason    `json:"reason,omitempty"`
	}{
		b.TemplateID, b.ID, buildStatus(b),
		convertAll(entries, func(l sandbox.BuildLogEntry) buildLogEntry { return buildLogEntry{l.At, l.Level, l.Message, l.Step} }),
		convertAll(entries, func(l sandbox.BuildLogEntry) string { return l.Message }),
		reason,
	})
}
