package control

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/template"
)

const (
	maxTags          = 1000
	maxPools         = 16
	maxPoolSandboxes = 1000
)

var templateNamePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)

// foldName returns a template's or a tag's name in its stored form.
func foldName(kind, name string) (string, error) {
	name = strings.ToLower(name)
	if !templateNamePattern.MatchString(name) {
		return "", invalid("%.140q is not a valid %s name", name, kind).
			WithHint("Use up to 128 letters, digits, dots, hyphens and underscores, starting with a letter or digit.")
	}
	return name, nil
}

// foldTags returns tags in their stored form, if the template has room for them.
func foldTags(t sandbox.Template, tags []string) (folded []string, err error) {
	for _, tag := range tags {
		if tag, err = foldName("tag", tag); err != nil {
			return nil, err
		}
		folded = append(folded, tag)
	}
	slices.Sort(folded)
	folded = slices.Compact(folded)
	all := slices.Clone(folded)
	for _, tag := range t.Tags {
		all = append(all, tag.Name)
	}
	slices.Sort(all)
	if len(slices.Compact(all)) > maxTags {
		return nil, invalid("a template can't have more than %d tags", maxTags).WithHint("Remove some.")
	}
	return folded, nil
}

// Templates returns one page of the caller's templates and the built-in ones.
func (s *Service) Templates(ctx context.Context, caller sandbox.Caller, p sandbox.PageRequest) (page sandbox.Page[sandbox.Template], err error) {
	p.Limit, err = pageSize(p.Limit)
	if err := requireScope(caller, sandbox.ScopeTemplates); err != nil {
		return page, err
	}
	if err != nil {
		return page, err
	}
	return s.catalog.Templates(ctx, caller.Team, p)
}

// Template returns the template that ref names. A tag or digest in ref must exist.
func (s *Service) Template(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Template, error) {
	if err := requireScope(caller, sandbox.ScopeTemplates); err != nil {
		return sandbox.Template{}, err
	}
	parsed := template.ParseRef(caller.Team, ref)
	if parsed.Tag == "" && parsed.Digest == "" {
		return s.catalog.Template(ctx, caller.Team, parsed.Template)
	}
	t, _, err := s.config.Templates.Version(ctx, caller.Team, ref)
	return t, err
}

// TemplateSize returns the size of a sandbox whose request leaves it to a template of the given size.
func (s *Service) TemplateSize(size sandbox.Resources) sandbox.Resources {
	return size.Or(s.config.DefaultResources)
}

// ownTemplate is Template for what only the template's team may do.
func (s *Service) ownTemplate(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Template, error) {
	t, err := s.Template(ctx, caller, ref)
	if err == nil && t.BuiltIn() {
		return t, builtInError(t.Name)
	}
	return t, err
}

func builtInError(name string) error {
	return sandbox.Errorf(sandbox.CodeForbidden, "the template %q is built in, and can't be changed", name).
		WithHint("Build one with another name from it.")
}

// DeleteTemplate cancels a template's builds and removes it. Its sandboxes and snapshots keep their image.
func (s *Service) DeleteTemplate(ctx context.Context, caller sandbox.Caller, ref string) error {
	t, err := s.ownTemplate(ctx, caller, ref)
	if err != nil {
		return err
	}
	if parsed := template.ParseRef(caller.Team, ref); parsed.Tag != "" || parsed.Digest != "" {
		return invalid("%.200q names one version, and a delete would take them all", ref).WithHint("Remove the tag, or delete %s.", t.Name)
	}
	running, err := s.catalog.Builds(ctx, catalog.BuildQuery{TemplateID: t.ID, Statuses: []sandbox.BuildStatus{sandbox.BuildRunning}})
	for _, build := range running.Items {
		err = cmp.Or(err, s.config.Builder.Cancel(ctx, build))
	}
	if err != nil {
		return err
	}
	return s.andSyncPools(ctx, s.catalog.DeleteTemplate(ctx, t.ID))
}

func (s *Service) andSyncPools(ctx context.Context, err error) error {
	if err == nil {
		s.config.Builder.SyncPools(ctx)
	}
	return err
}

// TagTemplate points tags at the version of a template that ref names, and returns them.
func (s *Service) TagTemplate(ctx context.Context, caller sandbox.Caller, ref string, names []string) ([]sandbox.Tag, error) {
	t, err := s.ownTemplate(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	if names, err = foldTags(t, names); err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, invalid("the request names no tag")
	}
	_, version, err := s.config.Templates.Version(ctx, caller.Team, ref)
	if err != nil {
		return nil, err
	}
	var tags []sandbox.Tag
	for _, name := range names {
		version.Name, version.CreatedAt = name, time.Now()
		tags = append(tags, version)
	}
	return tags, s.andSyncPools(ctx, s.catalog.PutTags(ctx, tags...))
}

// UntagTemplate removes tags. If the template has none of them, that is template_not_found.
func (s *Service) UntagTemplate(ctx context.Context, caller sandbox.Caller, ref string, names []string) error {
	t, err := s.ownTemplate(ctx, caller, ref)
	if err != nil {
		return err
	}
	var found []string
	for _, tag := range t.Tags {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, tag.Name) }) {
			found = append(found, tag.Name)
		}
	}
	if len(found) == 0 {
		return catalog.TemplateNotFound(t.Name + ":" + strings.Join(names, ","))
	}
	return s.andSyncPools(ctx, s.catalog.DeleteTags(ctx, t.ID, found))
}

// SetPools replaces a template's warm pools. Those of a built-in template are an admin's to set.
func (s *Service) SetPools(ctx context.Context, caller sandbox.Caller, ref string, pools []sandbox.WarmPool) (sandbox.Template, error) {
	t, err := s.Template(ctx, caller, ref)
	if err == nil && t.BuiltIn() {
		err = RequireAdmin(caller)
	}
	if err != nil {
		return t, err
	}
	if len(pools) > maxPools {
		return t, invalid("a template can't have more than %d pools", maxPools)
	}
	t.Pools = nil
	for _, pool := range pools {
		if pool.Tag, err = foldName("tag", cmp.Or(pool.Tag, sandbox.DefaultTag)); err != nil {
			return t, err
		}
		if pool.Min < 0 || pool.Min > pool.Max || pool.Max > maxPoolSandboxes {
			return t, invalid("a pool can't keep from %d to %d sandboxes", pool.Min, pool.Max).WithHint("Keep to 0 <= min <= max <= %d.", maxPoolSandboxes)
		}
		if slices.ContainsFunc(t.Pools, func(other sandbox.WarmPool) bool { return other.Tag == pool.Tag && other.Resources == pool.Resources }) {
			return t, invalid("two pools have the tag %s and the same size", pool.Tag)
		}
		if err := s.checkResources(s.TemplateSize(pool.Resources)); err != nil {
			return t, err
		}
		t.Pools = append(t.Pools, pool)
	}
	return t, s.andSyncPools(ctx, s.catalog.UpdateTemplate(ctx, t))
}

// PruneTemplates empties the caller's build cache, deletes what nothing needs any more, and returns the bytes freed.
func (s *Service) PruneTemplates(ctx context.Context, caller sandbox.Caller) (int64, error) {
	if err := requireScope(caller, sandbox.ScopeTemplates); err != nil {
		return 0, err
	}
	if err := s.catalog.ExpireLayerCache(ctx, caller.Team, time.Now()); err != nil {
		return 0, err
	}
	return s.config.Builder.Collect(ctx)
}
