// Package catalog keeps brig's records in SQL. A write that has returned is durable.
package catalog

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

//go:embed migrations/*.sql
var migrations embed.FS

const readConnections = 4

// Catalog is an open database. It is safe for concurrent use.
type Catalog struct {
	// writer has one connection, so writes queue here and never meet SQLite's lock.
	writer *sql.DB
	reader *sql.DB
}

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
	c := &Catalog{}
	if c.writer, err = sql.Open("sqlite", dsn+"&_txlock=immediate"); err != nil {
		return nil, err
	}
	if c.reader, err = sql.Open("sqlite", dsn+"&_pragma=query_only(1)"); err != nil {
		return nil, errors.Join(err, c.writer.Close())
	}
	c.writer.SetMaxOpenConns(1)
	c.reader.SetMaxOpenConns(readConnections)
	c.reader.SetMaxIdleConns(readConnections)
	if err := c.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("catalog %s: %w", path, err), c.Close())
	}
	return c, nil
}

func (c *Catalog) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, c.writer, files)
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if stored > known {
		return fmt.Errorf("its schema is version %d, and this brig knows only up to %d: run a newer brig", stored, known)
	}
	_, err = provider.Up(ctx)
	return err
}

// Close closes the database.
func (c *Catalog) Close() error {
	return errors.Join(c.reader.Close(), c.writer.Close())
}

// Ping checks that the database answers.
func (c *Catalog) Ping(ctx context.Context) error { return c.reader.PingContext(ctx) }

// write runs fn in one transaction, which ctx can't interrupt: the caller
// always learns whether it was committed.
func (c *Catalog) write(ctx context.Context, fn func(context.Context, *sql.Tx) error) error {
	ctx = context.WithoutCancel(ctx)
	tx, err := c.writer.BeginTx(ctx, nil)
	if err == nil {
		if err = fn(ctx, tx); err == nil {
			err = tx.Commit()
		} else {
			_ = tx.Rollback()
		}
	}
	if sqliteCode(err)&0xff == sqlite3.SQLITE_FULL {
		return sandbox.Errorf(sandbox.CodeDiskFull, "the server's disk is full").
			WithHint("Ask the operator to free space in the data directory.")
	}
	return err
}

// exec runs one writing statement and returns how many rows it changed.
func (c *Catalog) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	err = c.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, statement, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// isDuplicate reports whether err is a violation of a unique index.
func isDuplicate(err error) bool {
	code := sqliteCode(err)
	return code == sqlite3.SQLITE_CONSTRAINT_UNIQUE || code == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY
}

func sqliteCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()
	}
	return 0
}

// Setting returns the installation's value for name, storing initial if there is none.
func (c *Catalog) Setting(ctx context.Context, name, initial string) (value string, err error) {
	if _, err := c.exec(ctx, `INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, initial); err != nil {
		return "", err
	}
	err = c.reader.QueryRowContext(ctx, `SELECT value FROM settings WHERE name = $1`, name).Scan(&value)
	return value, err
}
