package catalog

import (
	"context"
	"database/sql"
)

// session is a database or a transaction, behind its engine's translations.
type session struct {
	engine engine
	db     interface {
		ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}
}

func (s session) arguments(args []any) []any {
	translated := make([]any, len(args))
	for i, arg := range args {
		translated[i] = s.engine.argument(arg)
	}
	return translated
}

// exec returns how many rows a statement changed.
func (s session) exec(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := s.db.ExecContext(ctx, statement, s.arguments(args)...)
	if err != nil {
		return 0, s.engine.explain(err)
	}
	return result.RowsAffected()
}

// each calls visit for every row of a query.
func (s session) each(ctx context.Context, visit func(*sql.Rows) error, query string, args ...any) error {
	rows, err := s.db.QueryContext(ctx, query, s.arguments(args)...)
	if err != nil {
		return s.engine.explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return s.engine.explain(rows.Err())
}

type row struct {
	*sql.Row
	engine engine
}

func (s session) row(ctx context.Context, query string, args ...any) row {
	return row{s.db.QueryRowContext(ctx, query, s.arguments(args)...), s.engine}
}

func (r row) Scan(into ...any) error { return r.engine.explain(r.Row.Scan(into...)) }

// read runs fn on one unchanging view of the database.
func (c *Catalog) read(ctx context.Context, fn func(session) error) error {
	var options sql.TxOptions
	if c.shared {
		options.Isolation = sql.LevelRepeatableRead
	}
	tx, err := c.readers.BeginTx(ctx, &options)
	if err != nil {
		return c.engine.explain(err)
	}
	defer func() { _ = tx.Rollback() }()
	return fn(session{c.engine, tx})
}
