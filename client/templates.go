package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"strconv"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Templates yields the team's templates and the built-in ones, newest first.
func (c *Client) Templates(ctx context.Context) iter.Seq2[v1.Template, error] {
	return list[v1.Template](ctx, c, route("templates"), nil)
}

// Template returns the template that has the id or name.
func (c *Client) Template(ctx context.Context, template string) (*v1.Template, error) {
	return call[v1.Template](ctx, c, request{method: http.MethodGet, path: route("templates", template)})
}

// DeleteTemplate deletes a template with its tags and builds. Its sandboxes and snapshots go on working.
func (c *Client) DeleteTemplate(ctx context.Context, template string) error {
	return c.remove(ctx, request{path: route("templates", template)}, v1.CodeTemplateNotFound)
}

// TagTemplate points tag at source: another tag of the template, a build's id, or a digest.
func (c *Client) TagTemplate(ctx context.Context, template, tag, source string) (*v1.Template, error) {
	return call[v1.Template](ctx, c, request{method: http.MethodPut, path: route("templates", template, "tags", tag), body: v1.TagRequest{Source: source}})
}

// UntagTemplate removes a tag.
func (c *Client) UntagTemplate(ctx context.Context, template, tag string) error {
	return c.remove(ctx, request{path: route("templates", template, "tags", tag)}, v1.CodeTemplateNotFound)
}

// SetPools replaces a template's warm pools.
func (c *Client) SetPools(ctx context.Context, template string, pools []v1.WarmPool) (*v1.Template, error) {
	body := v1.PoolsRequest{Pools: append([]v1.WarmPool{}, pools...)}
	return call[v1.Template](ctx, c, request{method: http.MethodPut, path: route("templates", template, "pools"), body: body})
}

// PruneTemplates empties the team's build cache, and deletes the layers that nothing needs.
func (c *Client) PruneTemplates(ctx context.Context) (*v1.PruneResult, error) {
	return call[v1.PruneResult](ctx, c, request{method: http.MethodPost, path: route("builds", "prune"), repeatable: true})
}

// UploadArchive sends a build context or an image archive: a tar, which may be compressed.
func (c *Client) UploadArchive(ctx context.Context, archive io.Reader) (*v1.Upload, error) {
	return call[v1.Upload](ctx, c, request{method: http.MethodPost, path: route("builds", "uploads"), upload: archive, repeatable: true})
}

// StartBuild starts a build of a template, which it makes if needed.
func (c *Client) StartBuild(ctx context.Context, template string, req v1.BuildRequest) (*v1.Build, error) {
	return call[v1.Build](ctx, c, request{method: http.MethodPost, path: route("templates", template, "builds"), body: req})
}

// UpdateBuiltIn starts a build that makes a built-in template anew, from today's packages. It needs an admin key.
func (c *Client) UpdateBuiltIn(ctx context.Context, template string) (*v1.Build, error) {
	return call[v1.Build](ctx, c, request{method: http.MethodPost, path: route("templates", template, "update")})
}

// Builds yields a template's builds, newest first.
func (c *Client) Builds(ctx context.Context, template string) iter.Seq2[v1.Build, error] {
	return list[v1.Build](ctx, c, route("templates", template, "builds"), nil)
}

// Build returns the build with the id.
func (c *Client) Build(ctx context.Context, build string) (*v1.Build, error) {
	return call[v1.Build](ctx, c, request{method: http.MethodGet, path: route("builds", build)})
}

// CancelBuild ends a build that is not done, and returns it.
func (c *Client) CancelBuild(ctx context.Context, build string) (*v1.Build, error) {
	return call[v1.Build](ctx, c, request{method: http.MethodPost, path: route("builds", build, "cancel"), repeatable: true})
}

// WaitBuild gives each line of a build's log to onLine, which may be nil, until
// the build is done. If that made no image, the error is a [*v1.Error] that says
// why, and the build is returned too. The end of ctx leaves the build running.
func (c *Client) WaitBuild(ctx context.Context, build string, onLine func(v1.BuildLogLine)) (*v1.Build, error) {
	r := request{method: http.MethodGet, path: route("builds", build, "logs"), query: queryOf("follow", "true")}
	var done *v1.Build
	err := c.retry(ctx, r, func() error {
		events, err := sendLines[v1.BuildEvent](ctx, c, r)
		if err != nil {
			return err
		}
		defer events.close()
		for done == nil {
			event, err := events.next(ctx)
			if errors.Is(err, io.EOF) {
				return c.connectionError(ctx, io.ErrUnexpectedEOF)
			} else if err != nil {
				return err
			}
			done = event.Build
			if event.Log != nil {
				r.query.Set("offset", strconv.Itoa(event.Log.Offset+1))
				if onLine != nil {
					onLine(*event.Log)
				}
			}
		}
		return nil
	})
	if err == nil && done.Failure != nil {
		err = &v1.Error{Code: done.Failure.Code, Message: done.Failure.Message, Hint: done.Failure.Hint}
	}
	return done, err
}
