package native

import (
	"context"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// TemplatePath is embedded in the input of each route under /templates/{template}.
type TemplatePath struct {
	Template string `path:"template" doc:"The template's id or name."`
}

// TagPath is embedded in the input of each route of one tag.
type TagPath struct {
	TemplatePath
	Tag string `path:"tag"`
}

func (a *api) templateRoutes() {
	route(a, op("listTemplates", "GET /templates", "List the team's templates and the built-in ones, newest first"), a.listTemplates)
	route(a, op("getTemplate", "GET /templates/{template}", "Get a template"), a.getTemplate)
	action(a, op("deleteTemplate", "DELETE /templates/{template}", "Delete a template with its tags and builds",
		describe("Its sandboxes and snapshots go on working.")), a.deleteTemplate)
	route(a, op("tagTemplate", "PUT /templates/{template}/tags/{tag}", "Make or move a tag"), a.tagTemplate)
	action(a, op("untagTemplate", "DELETE /templates/{template}/tags/{tag}", "Remove a tag"), a.untagTemplate)
	route(a, op("setPools", "PUT /templates/{template}/pools", "Replace a template's warm pools"), a.setPools)
}

func (a *api) listTemplates(ctx context.Context, caller sandbox.Caller, in *struct{ PageQuery }) (v1.Page[v1.Template], error) {
	page, err := a.svc.Templates(ctx, caller, in.request())
	if err != nil {
		return v1.Page[v1.Template]{}, err
	}
	sizes, err := a.svc.TemplateSizes(ctx, caller)
	return v1.NewPage(page.Items, page.Next, func(t sandbox.Template) v1.Template { return wireTemplate(t, sizes[t.ID]) }), err
}

func (a *api) getTemplate(ctx context.Context, caller sandbox.Caller, in *TemplatePath) (v1.Template, error) {
	t, err := a.svc.Template(ctx, caller, in.Template)
	return a.describeTemplate(ctx, caller, t, err)
}

func (a *api) deleteTemplate(ctx context.Context, caller sandbox.Caller, in *TemplatePath) error {
	return a.svc.DeleteTemplate(ctx, caller, in.Template)
}

func (a *api) tagTemplate(ctx context.Context, caller sandbox.Caller, in *struct {
	TagPath
	Body v1.TagRequest
}) (v1.Template, error) {
	separator := ":"
	if strings.Contains(in.Body.Source, ":") {
		separator = "@"
	}
	if _, err := a.svc.TagTemplate(ctx, caller, in.Template+separator+in.Body.Source, []string{in.Tag}); err != nil {
		return v1.Template{}, err
	}
	return a.getTemplate(ctx, caller, &in.TemplatePath)
}

func (a *api) untagTemplate(ctx context.Context, caller sandbox.Caller, in *TagPath) error {
	return a.svc.UntagTemplate(ctx, caller, in.Template, []string{in.Tag})
}

func (a *api) setPools(ctx context.Context, caller sandbox.Caller, in *struct {
	TemplatePath
	Body v1.PoolsRequest
}) (v1.Template, error) {
	var pools []sandbox.WarmPool
	for _, pool := range in.Body.Pools {
		pools = append(pools, sandbox.WarmPool{Tag: pool.Tag, Resources: sandbox.Resources(pool.Size), Min: pool.Min, Max: pool.Max})
	}
	t, err := a.svc.SetPools(ctx, caller, in.Template, pools)
	return a.describeTemplate(ctx, caller, t, err)
}

// describeTemplate takes the results of a call that returns a template.
func (a *api) describeTemplate(ctx context.Context, caller sandbox.Caller, t sandbox.Template, err error) (v1.Template, error) {
	if err != nil {
		return v1.Template{}, err
	}
	sizes, err := a.svc.TemplateSizes(ctx, caller)
	return wireTemplate(t, sizes[t.ID]), err
}

func wireTemplate(t sandbox.Template, size sandbox.TemplateSize) v1.Template {
	out := v1.Template{
		ID: t.ID, Name: t.Name, BuiltIn: t.BuiltIn(), CreatedAt: t.CreatedAt, Tags: []v1.TemplateTag{}, Pools: []v1.WarmPool{},
		OwnBytes: size.Own, SharedBytes: size.Shared,
	}
	for _, tag := range t.Tags {
		out.Tags = append(out.Tags, v1.TemplateTag{Name: tag.Name, BuildID: tag.BuildID, Digest: tag.Image, Size: v1.Size(tag.Resources), CreatedAt: tag.CreatedAt})
	}
	for _, pool := range t.Pools {
		out.Pools = append(out.Pools, v1.WarmPool{Tag: pool.Tag, Size: v1.Size(pool.Resources), Min: pool.Min, Max: pool.Max})
	}
	return out
}
