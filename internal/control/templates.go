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
	maxTags         = 1000
	maxWarmPools    = 16
	maxWarmPoolSize = 1000
	// uploadGrace is how long a prune spares an upload, for its build to be started.
	uploadGrace = time.Minute
)

var templateNamePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)

// normalizeName returns a template's or a tag's name in its stored form.
func normalizeName(kind, name string) (string, error) {
	name = strings.ToLower(name)
	if !templateNamePattern.MatchString(name) {
		return "", invalid("%.140q is not a valid %s name", name, kind).
			WithHint("Use up to 128 letters, digits, dots, hyphens and underscores, starting with a letter or digit.")
	}
	return name, nil
}

// normalizeTags returns tags in their stored form, if the template has room for them.
func normalizeTags(t sandbox.Template, tags []string) (normalized []string, err error) {
	for _, tag := range tags {
		if tag, err = normalizeName("tag", tag); err != nil {
			return nil, err
		}
		normalized = append(normalized, tag)
	}
	slices.Sort(normalized)
	normalized = slices.Compact(normalized)
	all := slices.Clone(normalized)
	for _, tag := range t.Tags {
		all = append(all, tag.Name)
	}
	slices.Sort(all)
	if len(slices.Compact(all)) > maxTags {
		return nil, invalid("a template can't have more than %d tags", maxTags).WithHint("Remove some.")
	}
	return normalized, nil
}

// Templates returns one page of the caller's templates and the built-in ones.
func (s *Service) Templates(ctx context.Context, caller sandbox.Caller, p sandbox.PageRequest) (page sandbox.Page[sandbox.Template], err error) {
	if err := requireScope(caller, sandbox.ScopeTemplates); err != nil {
		return page, err
	}
	if p.Limit, err = pageSize(p.Limit); err != nil {
		return page, err
	}
	return s.catalog.Templates(ctx, caller.Team, p)
}

// TemplateSizes returns what the layers of the caller's templates and the built-in ones take, by id.
func (s *Service) TemplateSizes(ctx context.Context, caller sandbox.Caller) (map[string]sandbox.TemplateSize, error) {
	if err := requireScope(caller, sandbox.ScopeTemplates); err != nil {
		return nil, err
	}
	return s.catalog.TemplateSizes(ctx, caller.Team)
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
		WithHint("Build one with another name from it. An admin can renew its packages with `brig template update %s`.", name)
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
	if err != nil {
		return err
	}
	for _, build := range running.Items {
		if err := s.config.Builder.Cancel(ctx, build); err != nil {
			return err
		}
	}
	if err := s.catalog.DeleteTemplate(ctx, t.ID); err != nil {
		return err
	}
	s.config.Builder.SyncPools(ctx)
	return nil
}

// TagTemplate points tags at the version of a template that ref names, and returns them.
func (s *Service) TagTemplate(ctx context.Context, caller sandbox.Caller, ref string, names []string) ([]sandbox.Tag, error) {
	t, err := s.ownTemplate(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	if names, err = normalizeTags(t, names); err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, invalid("the request names no tag")
	}
	defer s.config.Templates.Hold()()
	_, version, err := s.config.Templates.Version(ctx, caller.Team, ref)
	if err != nil {
		return nil, err
	}
	var tags []sandbox.Tag
	for _, name := range names {
		version.Name, version.CreatedAt = name, time.Now()
		tags = append(tags, version)
	}
	if err := s.catalog.PutTags(ctx, tags...); err != nil {
		return nil, err
	}
	s.config.Builder.SyncPools(ctx)
	return tags, nil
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
	if err := s.catalog.DeleteTags(ctx, t.ID, found); err != nil {
		return err
	}
	s.config.Builder.SyncPools(ctx)
	return nil
}

// SetPools replaces a template's warm pools. Those of a built-in template are an admin's to set.
func (s *Service) SetPools(ctx context.Context, caller sandbox.Caller, ref string, pools []sandbox.WarmPool) (sandbox.Template, error) {
	t, err := s.Template(ctx, caller, ref)
	if err != nil {
		return t, err
	}
	if t.BuiltIn() {
		if err := RequireAdmin(caller); err != nil {
			return t, err
		}
	}
	if len(pools) > maxWarmPools {
		return t, invalid("a template can't have more than %d pools", maxWarmPools)
	}
	t.Pools = nil
	for _, pool := range pools {
		if pool.Tag, err = normalizeName("tag", cmp.Or(pool.Tag, sandbox.DefaultTag)); err != nil {
			return t, err
		}
		if pool.Min < 0 || pool.Min > pool.Max || pool.Max > maxWarmPoolSize {
			return t, invalid("a pool can't keep from %d to %d sandboxes", pool.Min, pool.Max).WithHint("Keep to 0 <= min <= max <= %d.", maxWarmPoolSize)
		}
		if slices.ContainsFunc(t.Pools, func(other sandbox.WarmPool) bool { return other.Tag == pool.Tag && other.Resources == pool.Resources }) {
			return t, invalid("two pools have the tag %s and the same size", pool.Tag)
		}
		if err := s.checkResources(s.TemplateSize(pool.Resources)); err != nil {
			return t, err
		}
		t.Pools = append(t.Pools, pool)
	}
	if err := s.catalog.UpdateTemplate(ctx, t); err != nil {
		return t, err
	}
	s.config.Builder.SyncPools(ctx)
	return t, nil
}

// PruneTemplates empties the caller's build cache but for the uploads that builds need, deletes
// what nothing needs any more, and returns the bytes freed.
func (s *Service) PruneTemplates(ctx context.Context, caller sandbox.Caller) (int64, error) {
	if err := requireScope(caller, sandbox.ScopeTemplates); err != nil {
		return 0, err
	}
	if err := s.catalog.EmptyLayerCache(ctx, caller.Team, time.Now().Add(-uploadGrace)); err != nil {
		return 0, err
	}
	return s.config.Builder.Collect(ctx)
}
