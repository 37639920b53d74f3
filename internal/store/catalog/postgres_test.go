//go:build full

package catalog

import (
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/testenv/pgtest"
)

// postgres serves the whole package. Each test takes a database of its own.
var postgres *pgtest.Server

func TestMain(m *testing.M) {
	pgtest.Main(func(s *pgtest.Server) int {
		postgres = s
		engines["postgres"] = func(t *testing.T) *Catalog { return connect(t, s.NewDatabase()) }
		return m.Run()
	})
}

func connect(t *testing.T, url string) *Catalog {
	c := must(OpenPostgres(t.Context(), url))
	t.Cleanup(func() { check(c.Close()) })
	return c
}

// twoProcesses returns two catalogs that share nothing but a database.
func twoProcesses(t *testing.T) (a, b *Catalog) {
	t.Parallel()
	url := postgres.NewDatabase()
	return withTeams(t, connect(t, url)), connect(t, url)
}

func TestNewerPostgresCatalogIsRefused(t *testing.T) {
	t.Parallel()
	url := postgres.NewDatabase()
	must(connect(t, url).exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`))
	if _, err := OpenPostgres(t.Context(), url); err == nil || !strings.Contains(err.Error(), "version 9999") {
		t.Errorf("got %v", err)
	}
}

func TestProcessesThatStartTogetherMigrateOnce(t *testing.T) {
	t.Parallel()
	url := postgres.NewDatabase()
	start := func() error {
		c, err := OpenPostgres(t.Context(), url)
		if err != nil {
			return err
		}
		return c.Close()
	}
	wantList(t, together(slices.Repeat([]func() error{start}, 6)...), make([]error, 6)...)
	applied := must(texts(t.Context(), connect(t, url).reader, `SELECT version_id FROM goose_db_version WHERE version_id > 0`))
	same(t, len(applied), len(must(migrations.ReadDir("migrations"))))
}

func TestEveryPostgresSchemaMigratesWithItsRecords(t *testing.T) {
	t.Parallel()
	migrateFromEach(t, "pgx", postgres.NewDatabase, postgresMigrations, OpenPostgres)
}
