package catalog

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// CheckQuota fails if sb, resident at its size, would take its team past a
// quota. The write that makes it resident checks again.
func (c *Catalog) CheckQuota(ctx context.Context, sb sandbox.Sandbox) error {
	return checkQuota(ctx, c.reader, sb)
}

func checkQuota(ctx context.Context, q session, sb sandbox.Sandbox) error {
	team, err := teamByID(ctx, q, sb.Team)
	quota := team.Quota
	if err != nil || quota.Sandboxes == 0 && quota.CPUs == 0 && quota.MemoryMiB == 0 {
		return err
	}
	others, err := residentHoldings(ctx, q, sb.Team, sb.ID)
	if err != nil {
		return err
	}
	for _, bound := range []struct {
		what               string
		held, asked, limit int64
	}{
		{"sandboxes", others.Sandboxes, 1, quota.Sandboxes},
		{"CPUs", others.CPUs, int64(sb.Resources.CPUs), quota.CPUs},
		{"MiB of memory", others.MemoryMiB, int64(sb.Resources.MemoryMiB), quota.MemoryMiB},
	} {
		if bound.limit > 0 && bound.held+bound.asked > bound.limit {
			return sandbox.Errorf(sandbox.CodeQuotaExceeded, "the team uses %d of its %d %s, and %d more were asked for",
				bound.held, bound.limit, bound.what, bound.asked).
				WithHint("Delete or suspend a sandbox, or ask an admin for a larger quota.")
		}
	}
	return nil
}

// residentHoldings leaves out storage, and the sandbox with the id except.
func residentHoldings(ctx context.Context, q session, team, except string) (h sandbox.Holdings, err error) {
	err = q.row(ctx, `SELECT COUNT(*), COALESCE(SUM(cpus), 0), COALESCE(SUM(memory_mib), 0)
		FROM sandboxes WHERE state IN ($1, $2) AND team = $3 AND id <> $4`,
		sandbox.Running, sandbox.Frozen, team, except).Scan(&h.Sandboxes, &h.CPUs, &h.MemoryMiB)
	return h, err
}

// account keeps a team's quota and totals as a sandbox goes from before to
// after. before is zero for a new sandbox, and after has no state for a deleted one.
func account(ctx context.Context, tx session, before, after sandbox.Sandbox) error {
	grew := after.Resources.CPUs > before.Resources.CPUs || after.Resources.MemoryMiB > before.Resources.MemoryMiB
	if after.State.Resident() && (!before.State.Resident() || grew) {
		if err := checkQuota(ctx, tx, after); err != nil {
			return err
		}
	}
	var used sandbox.Consumption
	if before.ID == "" {
		used.Created = 1
	}
	used.Add(before, after.StateSince)
	if used == (sandbox.Consumption{}) {
		return nil
	}
	_, err := tx.exec(ctx, `INSERT INTO team_usage AS u (team, created, running_seconds, cpu_seconds, memory_gib_seconds)
		VALUES ($1, $2, $3, $4, $5) ON CONFLICT (team) DO UPDATE SET created = u.created + excluded.created,
		running_seconds = u.running_seconds + excluded.running_seconds, cpu_seconds = u.cpu_seconds + excluded.cpu_seconds,
		memory_gib_seconds = u.memory_gib_seconds + excluded.memory_gib_seconds`,
		after.Team, used.Created, used.RunningSeconds, used.CPUSeconds, used.MemoryGiBSeconds)
	return err
}

// Usage returns what a team holds now, and what it has been given up to now.
func (c *Catalog) Usage(ctx context.Context, team string, now time.Time) (held sandbox.Holdings, used sandbox.Consumption, err error) {
	// One transaction, so that a sandbox that stops meanwhile is counted once.
	err = c.read(ctx, func(tx session) error {
		held, used, err = usage(ctx, tx, team, now)
		return err
	})
	return held, used, err
}

func usage(ctx context.Context, tx session, team string, now time.Time) (held sandbox.Holdings, used sandbox.Consumption, err error) {
	err = tx.row(ctx, `SELECT created, running_seconds, cpu_seconds, memory_gib_seconds FROM team_usage WHERE team = $1`, team).
		Scan(&used.Created, &used.RunningSeconds, &used.CPUSeconds, &used.MemoryGiBSeconds)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return held, used, err
	}
	resident, err := records[sandbox.Sandbox](ctx, tx, `SELECT record FROM sandboxes WHERE state IN ($1, $2) AND team = $3`,
		sandbox.Running, sandbox.Frozen, team)
	if err != nil {
		return held, used, err
	}
	for _, sb := range resident {
		used.Add(sb, now)
	}
	if held, err = residentHoldings(ctx, tx, team, ""); err == nil {
		held.StorageMiB, err = storageMiB(ctx, tx, team)
	}
	return held, used, err
}

// CheckStorage fails if moreMiB on top of what a team stores would pass its quota.
func (c *Catalog) CheckStorage(ctx context.Context, team string, moreMiB int64) error {
	t, err := c.Team(ctx, team)
	if err != nil || t.Quota.StorageMiB == 0 {
		return err
	}
	stored, err := storageMiB(ctx, c.reader, team)
	if err == nil && stored+moreMiB > t.Quota.StorageMiB {
		return sandbox.Errorf(sandbox.CodeQuotaExceeded, "the team stores %d of its %d MiB, which leaves no room for this", stored, t.Quota.StorageMiB).
			WithHint("Delete checkpoints, sandboxes, volumes or templates, or ask an admin for a larger quota.")
	}
	return err
}

// storageMiB counts sizes before compression and sharing, so that what other teams store has no effect on it.
func storageMiB(ctx context.Context, q session, team string) (int64, error) {
	var bytes int64
	err := q.row(ctx, `SELECT COALESCE(SUM(size), 0) FROM (SELECT MAX(size_bytes) AS size FROM snapshots WHERE team = $1
		GROUP BY CASE WHEN kind = $2 THEN object ELSE sandbox_id END) AS sizes`, team, sandbox.SnapshotCheckpoint).Scan(&bytes)
	if err != nil {
		return 0, err
	}
	volumes, err := records[sandbox.Volume](ctx, q, `SELECT record FROM volumes WHERE team = $1`, team)
	if err != nil {
		return 0, err
	}
	for _, v := range volumes {
		bytes += v.QuotaMiB << 20
	}
	// The layers of built-in templates, whose team is empty, are free.
	counted := map[string]bool{}
	for _, owner := range []string{"", team} {
		images, err := records[sandbox.Image](ctx, q, `SELECT record FROM images WHERE digest IN
			(SELECT image FROM template_tags JOIN templates ON templates.id = template_id WHERE team = $1)`, owner)
		if err != nil {
			return 0, err
		}
		for _, image := range images {
			for _, layer := range image.Layers {
				if !counted[layer.Digest] && owner == team {
					bytes += layer.Size
				}
				counted[layer.Digest] = true
			}
		}
	}
	return (bytes + 1<<20 - 1) >> 20, nil
}
