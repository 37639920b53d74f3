package catalog

import (
	"bytes"
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// firstSchemaRows is what the first schema stores. Every later one must open it whole.
const firstSchemaRows = `
INSERT INTO teams (id, record) VALUES ('default', '{"id":"default","created_at":"2026-01-01T00:00:00Z"}');
INSERT INTO api_keys (id, team, hash, record) VALUES ('key_admin', 'default', 'h', '{"id":"key_admin","team":"default","admin":true}');
INSERT INTO sandboxes (id, team, name, state, node, template_id, image, cpus, memory_mib, created_at, record)
VALUES ('i1', 'default', 'work', 'suspended', 'local', 't1', 'sha256:a', 2, 512, 1, '{"id":"i1","team":"default","name":"work",
"image":"sha256:a","resources":{"cpus":2,"memory_mib":512,"disk_mib":1024},"env":{"A":"b"},"state":"suspended","generation":3,
"lifecycle":{"on_timeout":"end","idle_timeout":60000000000,"auto_wake":true},"snapshot_id":"s1"}');
INSERT INTO sandboxes (id, team, state, node, template_id, image, cpus, memory_mib, created_at, record)
VALUES ('i2', 'default', 'running', 'local', 't1', 'sha256:a', 2, 512, 2, '{"id":"i2","team":"default","state":"running","placement":{"root":"in use"}}');
INSERT INTO sandboxes (id, team, state, node, template_id, image, cpus, memory_mib, created_at, record)
VALUES ('i3', 'default', 'ended', 'local', 't1', 'sha256:a', 2, 512, 3, '{"id":"i3","team":"default","name":"over","state":"ended"}');
INSERT INTO snapshots (id, team, sandbox_id, kind, object, image, root, build, created_at, record)
VALUES ('s1', 'default', 'i1', 'suspend', 'o1', 'sha256:a', 'r', 'b', 1, '{"id":"s1","team":"default","sandbox_id":"i1","kind":"suspend",
"object":"o1","stamp":{"runtime":"gvisor","format":1,"build":"b","cpu":"c"}}');`

func TestEverySchemaMigratesWithItsRecords(t *testing.T) {
	t.Parallel()
	migrateFromEach(t, "sqlite", func() string { return filepath.Join(t.TempDir(), "catalog.db") }, sqliteMigrations, Open)
}

func migrateFromEach(
	t *testing.T, driver string, newDatabase func() string,
	steps func(*sql.DB) (*goose.Provider, error), open func(context.Context, string) (*Catalog, error),
) {
	for version := range int64(len(must(migrations.ReadDir("migrations")))) {
		name, ctx := newDatabase(), t.Context()
		db := must(sql.Open(driver, name))
		provider := must(steps(db))
		must(provider.UpTo(ctx, 1))
		must(db.Exec(firstSchemaRows))
		must(provider.UpTo(ctx, version+1))
		check(db.Close())

		c := must(open(ctx, name))
		sb := must(c.SandboxByName(ctx, "default", "work"))
		if sb.Generation != 3 || sb.Resources.DiskMiB != 1024 || sb.Env["A"] != "b" || sb.Lifecycle.IdleTimeout != time.Minute || !sb.Lifecycle.AutoWake {
			t.Errorf("from version %d the sandbox is %+v", version+1, sb)
		}
		if snap := must(c.Snapshot(ctx, "default", sb.SnapshotID)); snap.Object != "o1" || snap.Stamp.Build != "b" {
			t.Errorf("from version %d the snapshot is %+v", version+1, snap)
		}
		if keys := must(c.Keys(ctx, "default", sandbox.PageRequest{})).Items; len(keys) != 1 || !keys[0].Admin {
			t.Errorf("from version %d the keys are %+v", version+1, keys)
		}
		same(t, must(c.EndedSandboxByName(ctx, "default", "over")).ID, "i3")
		same(t, must(c.RootsInUse(ctx)), set("r", "in use"))
		must(c.UpdateSandbox(ctx, sb, func(*sandbox.Sandbox) {}, Change{}))
		check(c.Close())
	}
}

func TestNewerCatalogIsRefusedUntouched(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd name?#%.db")
	c := must(Open(t.Context(), path))
	must(c.exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`))
	check(c.Close())
	before := must(os.ReadFile(path))

	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "version 9999") {
		t.Errorf("got %v", err)
	}
	if len(before) == 0 || !bytes.Equal(before, must(os.ReadFile(path))) {
		t.Error("the catalog changed")
	}
}
