package e2b

import (
	"net/http"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func templateRoutes() []Route {
	return []Route{
		{"GET /templates", AuthKey, (*edge).listAllTemplates},
		{"GET /v2/templates", AuthKey, (*edge).listTemplates},
		{"GET /templates/{id}", AuthKey, (*edge).getTemplate},
		// One pattern serves /templates/aliases/NAME and /templates/ID/tags, which overlap.
		{"GET /templates/{id}/{part}", AuthKey, (*edge).getAliasOrTags},
		{"DELETE /templates/{id}", AuthKey, (*edge).deleteTemplate},
		{"PATCH /templates/{id}", AuthKey, (*edge).publishTemplate},
		{"PATCH /v2/templates/{id}", AuthKey, (*edge).publishTemplate},
		{"POST /templates/tags", AuthKey, (*edge).assignTags},
		{"DELETE /templates/tags", AuthKey, (*edge).removeTags},
		{"POST /v3/templates", AuthKey, (*edge).createBuild},
		{"GET /templates/{id}/files/{hash}", AuthKey, (*edge).grantUpload},
		{"PUT /templates/uploads", AuthSignedURL, (*edge).uploadBuildFiles},
		{"POST /v2/templates/{id}/builds/{build}", AuthKey, (*edge).startBuild},
		{"GET /templates/{id}/builds/{build}/status", AuthKey, (*edge).getBuildStatus},
	}
}

// templateNames are the fields that every description of a template has.
type templateNames struct {
	TemplateID string   `json:"templateID"`
	Public     bool     `json:"public"`
	Aliases    []string `json:"aliases"`
	Names      []string `json:"names"`
}

func nameTemplate(t sandbox.Template) templateNames {
	full := t.Team + "/" + t.Name
	if t.BuiltIn() {
		full = t.Name
	}
	return templateNames{TemplateID: t.ID, Public: t.BuiltIn(), Aliases: []string{t.Name}, Names: []string{full}}
}

// templateHistory has fields that clients require. brig counts no spawns, and knows keys but no people.
type templateHistory struct {
	CreatedAt     time.Time  `json:"createdAt"`
	UpdatedAt     time.Time  `json:"updatedAt"`
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

// newestTag returns the default tag, or else the one that was set last.
func newestTag(t sandbox.Template) (newest sandbox.Tag) {
	if tag, ok := t.Tag(sandbox.DefaultTag); ok {
		return tag
	}
	newest.CreatedAt = t.CreatedAt
	for _, tag := range t.Tags {
		if tag.CreatedAt.After(newest.CreatedAt) {
			newest = tag
		}
	}
	return newest
}

type buildSize struct {
	BuildID     string `json:"buildID"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
	DiskSizeMB  int    `json:"diskSizeMB"`
	EnvdVersion string `json:"envdVersion"`
}

func (e *edge) sizeBuild(id string, size sandbox.Resources) buildSize {
	size = e.service.TemplateSize(size)
	return buildSize{BuildID: id, CPUCount: size.CPUs, MemoryMB: size.MemoryMiB, DiskSizeMB: size.DiskMiB, EnvdVersion: envdVersion}
}

type templateInfo struct {
	templateNames
	templateHistory
	buildSize
	BuildStatus string `json:"buildStatus"`
	BuildCount  int    `json:"buildCount"`
}

func (e *edge) describeTemplate(t sandbox.Template) templateInfo {
	tag, status, builds := newestTag(t), sandbox.BuildReady, map[string]bool{}
	for _, tag := range t.Tags {
		builds[tag.BuildID] = true
	}
	if len(builds) == 0 {
		status = sandbox.BuildWaiting
	}
	return templateInfo{
		nameTemplate(t), templateHistory{CreatedAt: t.CreatedAt, UpdatedAt: tag.CreatedAt},
		e.sizeBuild(tag.BuildID, tag.Resources), string(status), len(builds),
	}
}

func (e *edge) listAllTemplates(w http.ResponseWriter, r *request) error {
	return writeAllPages(w, func(cursor string) (sandbox.Page[sandbox.Template], error) {
		return e.service.Templates(r.Context(), r.caller, sandbox.PageRequest{Cursor: cursor})
	}, e.describeTemplate)
}

func (e *edge) listTemplates(w http.ResponseWriter, r *request) error {
	request, err := pageRequest(r)
	if err != nil {
		return err
	}
	page, err := e.service.Templates(r.Context(), r.caller, request)
	if err != nil {
		return err
	}
	return writePage(w, page, e.describeTemplate)
}

type buildInfo struct {
	buildSize
	Status     string    `json:"status"`
	CreatedAt  time.Time `json:"createdAt"`
	UpdatedAt  time.Time `json:"updatedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

func (e *edge) getTemplate(w http.ResponseWriter, r *request) error {
	request, err := pageRequest(r)
	if err != nil {
		return err
	}
	t, err := e.service.Template(r.Context(), r.caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	page, err := e.service.Builds(r.Context(), r.caller, t.ID, request)
	if err != nil {
		return err
	}
	if page.Next != "" {
		w.Header().Set("X-Next-Token", page.Next)
	}
	builds := convertAll(page.Items, func(b sandbox.Build) buildInfo {
		info := buildInfo{e.sizeBuild(b.ID, b.Resources), buildStatus(b), b.CreatedAt, b.CreatedAt, b.FinishedAt}
		if b.Status.Done() {
			info.UpdatedAt = b.FinishedAt
		}
		return info
	})
	return writeJSON(w, http.StatusOK, struct {
		templateNames
		templateHistory
		Builds []buildInfo `json:"builds"`
	}{nameTemplate(t), templateHistory{CreatedAt: t.CreatedAt, UpdatedAt: newestTag(t).CreatedAt}, builds})
}

type tagInfo struct {
	Tag       string    `json:"tag"`
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

func (e *edge) getAliasOrTags(w http.ResponseWriter, r *request) error {
	ref := r.PathValue("id")
	wantsAlias := ref == "aliases"
	if wantsAlias {
		ref = r.PathValue("part")
	} else if r.PathValue("part") != "tags" {
		return sandbox.Errorf(sandbox.CodeNotFound, "there is no route GET %.200s", r.URL.Path)
	}
	t, err := e.service.Template(r.Context(), r.caller, ref)
	if err != nil {
		return err
	}
	if wantsAlias {
		return writeJSON(w, http.StatusOK, nameTemplate(t))
	}
	return writeJSON(w, http.StatusOK, convertAll(t.Tags, func(tag sandbox.Tag) tagInfo { return tagInfo{tag.Name, tag.BuildID, tag.CreatedAt} }))
}

// deleteTemplate serves snapshots too, which to E2B are templates.
func (e *edge) deleteTemplate(w http.ResponseWriter, r *request) error {
	err := e.service.DeleteTemplate(r.Context(), r.caller, r.PathValue("id"))
	if code := sandbox.CodeOf(err); code == sandbox.CodeTemplateNotFound || code == sandbox.CodeForbidden {
		// A key that may not touch templates may still delete snapshots.
		if _, missing := e.service.Snapshot(r.Context(), r.caller, r.PathValue("id")); missing == nil {
			return e.deleteSnapshot(w, r)
		}
	}
	return noContent(w, err)
}

func (e *edge) publishTemplate(w http.ResponseWriter, r *request) error {
	var body struct {
		Public bool `json:"public"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	t, err := e.service.Template(r.Context(), r.caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	if body.Public != t.BuiltIn() {
		return unsupported("public", "a template is its team's alone, and a built-in one is everyone's")
	}
	return writeJSON(w, http.StatusOK, nameTemplate(t))
}

func (e *edge) assignTags(w http.ResponseWriter, r *request) error {
	var body struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	tags, err := e.service.TagTemplate(r.Context(), r.caller, body.Target, body.Tags)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, struct {
		BuildID string   `json:"buildID"`
		Tags    []string `json:"tags"`
	}{tags[0].BuildID, convertAll(tags, func(tag sandbox.Tag) string { return tag.Name })})
}

func (e *edge) removeTags(w http.ResponseWriter, r *request) error {
	var body struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	return noContent(w, e.service.UntagTemplate(r.Context(), r.caller, body.Name, body.Tags))
}
