package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const sqliteReaders = 4

// sqliteEngine has one connection that writes, so all scopes take turns and none meets SQLite's lock.
type sqliteEngine struct{ writer *sql.DB }

// Open opens or creates the SQLite catalog at path and migrates it. It refuses
// a catalog written by a newer brig.
func Open(ctx context.Context, path string) (*Catalog, error) {
	// SQLite gives its side files the database's mode, so make that first.
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	f.Close()

	dsn := fileURL(path) +
		"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)"
	c := &Catalog{stop: func() {}}
	if c.writers, err = sql.Open("sqlite", dsn+"&_txlock=immediate"); err != nil {
		return nil, err
	}
	if c.readers, err = sql.Open("sqlite", dsn+"&_pragma=query_only(1)"); err != nil {
		return nil, errors.Join(err, c.writers.Close())
	}
	c.writers.SetMaxOpenConns(1)
	c.readers.SetMaxOpenConns(sqliteReaders)
	c.readers.SetMaxIdleConns(sqliteReaders)
	c.engine = sqliteEngine{c.writers}
	c.reader, c.direct = session{c.engine, c.readers}, session{c.engine, c.writers}

	provider, err := sqliteMigrations(c.writers)
	if err == nil {
		err = migrate(ctx, provider)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("catalog %s: %w", path, err), c.Close())
	}
	return c, nil
}

func sqliteMigrations(db *sql.DB) (*goose.Provider, error) {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return nil, err
	}
	return goose.NewProvider(goose.DialectSQLite3, db, files)
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", OmitHost: true, Path: path}).String()
}

func (e sqliteEngine) transact(ctx context.Context, _ string, fn func(session) error) error {
	tx, err := e.writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := fn(session{e, tx}); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

func (sqliteEngine) argument(value any) any { return value }

func (sqliteEngine) text(stored string) string { return stored }

func (sqliteEngine) now() string { return `CAST(unixepoch('subsec') * 1e9 AS BIGINT)` }

func (sqliteEngine) explain(err error) error {
	if sqliteCode(err)&0xff == sqlite3.SQLITE_FULL {
		return sandbox.Errorf(sandbox.CodeDiskFull, "the server's disk is full").
			WithHint("Ask the operator to free space in the data directory.")
	}
	return err
}

func isSQLiteDuplicate(err error) bool {
	code := sqliteCode(err)
	return code == sqlite3.SQLITE_CONSTRAINT_UNIQUE || code == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY
}

func sqliteCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()
	}
	return 0
}
