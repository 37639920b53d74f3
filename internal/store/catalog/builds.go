package catalog

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// BuildQuery selects template builds. An empty field selects all.
type BuildQuery struct {
	Team, TemplateID, Image string
	Statuses                []sandbox.BuildStatus
	sandbox.PageRequest
}

func buildNotFound(id string) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeNotFound, "build %.80q was not found", id).
		WithHint("List a template's builds with `brig template builds`.")
}

// CountTemplates returns how many templates a team has, and how many of its builds wait for their steps.
func (c *Catalog) CountTemplates(ctx context.Context, team string) (templates, waitingBuilds int, err error) {
	err = c.reader.row(ctx, `SELECT (SELECT COUNT(*) FROM templates WHERE team = $1),
		(SELECT COUNT(*) FROM template_builds WHERE status = $2 AND team = $1)`, team, sandbox.BuildWaiting).Scan(&templates, &waitingBuilds)
	return templates, waitingBuilds, err
}

// InsertBuild stores a new build.
func (c *Catalog) InsertBuild(ctx context.Context, b sandbox.Build) error {
	_, err := c.exec(ctx, `INSERT INTO template_builds (id, team, template_id, status, image, created_at, record) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		b.ID, b.Team, b.TemplateID, b.Status, b.Image, b.CreatedAt.UnixNano(), record(b))
	return err
}

// AdvanceBuild stores b if the stored build still has the status from, and fails
// with a conflict if not. A build that is ready gets its tags in the same transaction.
func (c *Catalog) AdvanceBuild(ctx context.Context, b sandbox.Build, from sandbox.BuildStatus) error {
	return c.write(ctx, templatesScope, func(ctx context.Context, tx session) error {
		stored, err := oneRecord[sandbox.Build](ctx, tx, buildNotFound(b.ID), `SELECT record FROM template_builds WHERE id = $1`, b.ID)
		if err != nil {
			return err
		}
		if stored.Status != from {
			return sandbox.Errorf(sandbox.CodeConflict, "build %s is %s, not %s", b.ID, stored.Status, from).WithHint("Start a new build.")
		}
		_, err = tx.exec(ctx, `UPDATE template_builds SET status = $2, image = $3, record = $4 WHERE id = $1`, b.ID, b.Status, b.Image, record(b))
		if err != nil || b.Status != sandbox.BuildReady {
			return err
		}
		var tags []sandbox.Tag
		for _, name := range b.Tags {
			tags = append(tags, b.Tag(name, b.FinishedAt))
		}
		return putTags(ctx, tx, tags)
	})
}

// Build returns team's build with the id.
func (c *Catalog) Build(ctx context.Context, team, id string) (sandbox.Build, error) {
	return oneRecord[sandbox.Build](ctx, c.reader, buildNotFound(id), `SELECT record FROM template_builds WHERE team = $1 AND id = $2`, team, id)
}

// Builds returns one page of the builds that q selects.
func (c *Catalog) Builds(ctx context.Context, q BuildQuery) (sandbox.Page[sandbox.Build], error) {
	var f filter
	f.equal("team", q.Team)
	f.equal("template_id", q.TemplateID)
	f.equal("image", q.Image)
	oneOf(&f, "status", q.Statuses)
	return page(ctx, c.reader, "template_builds", f, q.PageRequest, func(b sandbox.Build) (time.Time, string) { return b.CreatedAt, b.ID })
}

// ExpireBuilds deletes the builds that began before the time and have no tag, with their logs.
func (c *Catalog) ExpireBuilds(ctx context.Context, before time.Time) error {
	_, err := c.exec(ctx, `DELETE FROM template_builds WHERE created_at < $1 AND id NOT IN (SELECT build_id FROM template_tags)`, before.UnixNano())
	return err
}

// AppendBuildLog stores lines of a build's log, the first of them at offset.
func (c *Catalog) AppendBuildLog(ctx context.Context, buildID string, offset int, entries []sandbox.BuildLogEntry) error {
	return c.write(ctx, "", func(ctx context.Context, tx session) error {
		for i, entry := range entries {
			if _, err := tx.exec(ctx, `INSERT INTO template_build_logs (build_id, line, record) VALUES ($1, $2, $3)`, buildID, offset+i, record(entry)); err != nil {
				return err
			}
		}
		return nil
	})
}

// BuildLog returns up to limit lines of a build's log, from offset on.
func (c *Catalog) BuildLog(ctx context.Context, buildID string, offset, limit int) ([]sandbox.BuildLogEntry, error) {
	return records[sandbox.BuildLogEntry](ctx, c.reader,
		`SELECT record FROM template_build_logs WHERE build_id = $1 AND line >= $2 ORDER BY line LIMIT $3`, buildID, offset, limit)
}
