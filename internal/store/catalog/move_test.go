//go:build full

package catalog

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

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
