package catalog

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// dump returns a table's rows as text that is the same on both engines.
func dump(t *testing.T, c *Catalog, table string) (lines []string) {
	check(c.reader.each(t.Context(), func(rows *sql.Rows) error {
		values := make([]any, len(must(rows.Columns())))
		for i := range values {
			values[i] = new(sql.NullString)
		}
		check(rows.Scan(values...))
		for _, value := range values {
			value.(*sql.NullString).String = c.engine.text(value.(*sql.NullString).String)
		}
		lines = append(lines, record(values))
		return nil
	}, "SELECT * FROM "+table))
	slices.Sort(lines)
	return lines
}

// servedHost has rows in every table that a single host uses.
func servedHost(t *testing.T) *Catalog {
	c, ctx := withTeams(t, openSQLite(t)), t.Context()
	must(c.Setting(ctx, hostSetting, sandbox.NewID("")))
	template, v := tagged(t, c, ours, "app"), volume("v", "data")
	check(errors.Join(
		c.PutKey(ctx, sandbox.Key{ID: "key", Team: ours}, "hash"), c.InsertAudit(ctx, []sandbox.AuditEntry{{ID: "entry", Team: ours}}),
		c.InsertLease(ctx, lease("lease"), 1), c.CreateSecret(ctx, secret("secret", "token"), 1), c.InsertVolume(ctx, v, 1),
		c.InsertWebhook(ctx, sandbox.Webhook{ID: "hook", Team: ours}, 1), c.CacheLayers(ctx, ours, "source", nil, dawn),
		c.InsertBuild(ctx, sandbox.Build{ID: "build", TemplateID: template.ID}),
		c.AppendBuildLog(ctx, "build", 0, make([]sandbox.BuildLogEntry, 2*moveBatchRows+1)),
	))
	sb := insert(t, c, "a", mounting(v), func(sb *sandbox.Sandbox) { sb.Lease, sb.Labels = "lease", map[string]string{"odd": "a\x00\xff"} })
	with := Change{Events: []sandbox.Event{{At: at(5)}, {At: dawn}}}
	for i := range moveBatchRows + 1 {
		with.Snapshots = append(with.Snapshots, snap(fmt.Sprint("s", i), "a", sandbox.SnapshotRolling, ""))
	}
	must(c.UpdateSandbox(ctx, sb, func(sb *sandbox.Sandbox) { suspend(sb); sb.StateSince = at(3) }, with))
	check(c.DeleteEventsBefore(ctx, at(1)))
	return c
}

func TestAMoveCopiesEveryTable(t *testing.T) {
	t.Parallel()
	from, url, ctx := servedHost(t), postgres.NewDatabase(), t.Context()
	interrupted := must(BeginMove(ctx, from, url))
	id := must(interrupted.Setting(ctx, clusterSetting, ""))
	check(errors.Join(interrupted.PutSharedFile(ctx, "in another bucket", "object", dawn), interrupted.Close()))
	if _, err := OpenPostgres(ctx, url); err == nil || !strings.Contains(err.Error(), "has not finished") {
		t.Errorf("a half-moved catalog gave %v", err)
	}
	wantCode(t, failure(BeginMove(ctx, servedHost(t), url)), sandbox.CodeConflict)

	check(from.InsertTeam(ctx, sandbox.Team{ID: "made between two tries"}))
	to := must(BeginMove(ctx, from, url))
	defer to.Close()
	same(t, must(to.Setting(ctx, clusterSetting, "")), id)
	same(t, must(to.Setting(ctx, hostSetting, "")), must(from.Setting(ctx, hostSetting, "")))
	for _, table := range must(texts(ctx, from.reader, `SELECT name FROM sqlite_schema WHERE type = 'table'
		AND name NOT IN ('sqlite_sequence', 'goose_db_version', 'settings')`)) {
		rows := dump(t, from, table)
		if len(rows) == 0 && !slices.Contains([]string{"nodes", "shared_files", "locks"}, table) {
			t.Errorf("the test has no row in %s", table)
		}
		same(t, dump(t, to, table), rows)
	}

	check(to.FinishMove(ctx, "node"))
	for _, err := range []error{to.FinishMove(ctx, "node"), failure(BeginMove(ctx, from, url))} {
		if !errors.Is(err, ErrMoved) {
			t.Errorf("a second move gave %v", err)
		}
	}
	cluster := connect(t, url)
	wantList(t, must(cluster.Nodes(ctx)), NodeRecord{"node", 1, true})
	if slices.ContainsFunc(must(cluster.Snapshots(ctx, sandbox.SnapshotQuery{})).Items, func(s sandbox.Snapshot) bool { return !s.OffHost }) {
		t.Error("a snapshot is not marked as off its host")
	}
	// The host gave out three numbers, and has deleted the last event.
	insert(t, cluster, "new")
	same(t, must(cluster.LastEventSeq(ctx, ours)), 4)
}

func TestEitherAMoveOrAClusterGetsAnEmptyDatabase(t *testing.T) {
	t.Parallel()
	from, ctx := servedHost(t), t.Context()
	used := postgres.NewDatabase()
	connect(t, used)
	wantCode(t, failure(BeginMove(ctx, from, used)), sandbox.CodeConflict)

	url := postgres.NewDatabase()
	closing := func(c *Catalog, err error) error {
		if err == nil {
			check(c.Close())
		}
		return err
	}
	errs := together(func() error { return closing(BeginMove(ctx, from, url)) }, func() error { return closing(OpenPostgres(ctx, url)) })
	if (errs[0] == nil) == (errs[1] == nil) {
		t.Errorf("the move gave %v, and the cluster %v", errs[0], errs[1])
	}
}

func TestCopyIsWholeWhileTheCatalogIsOpen(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
	c := withTeams(t, must(Open(t.Context(), from)))
	defer c.Close()
	check(c.InsertSnapshot(t.Context(), snap("s", "", sandbox.SnapshotCheckpoint, "kept")))
	same(t, must(Copy(t.Context(), from, to)), set("root-s"))
}
