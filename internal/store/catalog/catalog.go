// Package catalog keeps brig's records in SQL: SQLite on one host, PostgreSQL in
// a cluster. A write that has returned is durable.
package catalog

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"

	"github.com/pressly/goose/v3"

	"github.com/brig-sandbox/brig/internal/lib/keyed"
)

//go:embed migrations/*.sql
var migrations embed.FS

// engine is what differs between databases.
type engine interface {
	// transact runs fn in one transaction, and always learns whether that was
	// committed. Transactions with the same scope, unless it is empty, take turns.
	transact(ctx context.Context, scope string, fn func(session) error) error
	// argument returns a statement's argument in a form that the database takes.
	argument(any) any
	// text undoes argument, for a column that is read back and is not a record.
	text(stored string) string
	// explain turns the failures that a user may be told of into a sandbox.Error.
	explain(error) error
	// now is an SQL expression of the database's time, in Unix nanoseconds.
	now() string
}

// templatesScope is shared by the writes to builds, tags and images. Any other scope is a team.
const templatesScope = "/templates"

// Catalog is an open database. It is safe for concurrent use.
type Catalog struct {
	engine engine
	reader session
	// direct takes single statements that must not queue behind transactions, and are safe to repeat.
	direct           session
	readers, writers *sql.DB
	// shared is set if other processes use the database too.
	shared bool
	locks  keyed.Mutex
	// stop ends the waits that no caller's context may.
	stop func()
}

func migrate(ctx context.Context, provider *goose.Provider) error {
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
	c.stop()
	return errors.Join(c.readers.Close(), c.writers.Close())
}

// Shared reports whether the catalog is a cluster's.
func (c *Catalog) Shared() bool { return c.shared }

// Ping checks that the database answers.
func (c *Catalog) Ping(ctx context.Context) error {
	return c.engine.explain(c.readers.PingContext(ctx))
}

// write runs fn in one transaction, which ctx can't interrupt: the caller
// always learns whether it was committed.
func (c *Catalog) write(ctx context.Context, scope string, fn func(context.Context, session) error) error {
	ctx = context.WithoutCancel(ctx)
	return c.engine.explain(c.engine.transact(ctx, scope, func(tx session) error { return fn(ctx, tx) }))
}

// exec runs one writing statement and returns how many rows it changed.
func (c *Catalog) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	return c.execIn(ctx, "", statement, args...)
}

// execIn is exec for a statement that depends on what others in its scope write.
func (c *Catalog) execIn(ctx context.Context, scope, statement string, args ...any) (changed int64, err error) {
	err = c.write(ctx, scope, func(ctx context.Context, tx session) error {
		changed, err = tx.exec(ctx, statement, args...)
		return err
	})
	return changed, err
}

// isDuplicate reports whether err is a violation of a unique index.
func isDuplicate(err error) bool { return isSQLiteDuplicate(err) || isPostgresDuplicate(err) }

// Setting returns the installation's value for name, storing initial if there is none.
func (c *Catalog) Setting(ctx context.Context, name, initial string) (value string, err error) {
	if _, err := c.exec(ctx, `INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, initial); err != nil {
		return "", err
	}
	err = c.reader.row(ctx, `SELECT value FROM settings WHERE name = $1`, name).Scan(&value)
	return value, err
}
