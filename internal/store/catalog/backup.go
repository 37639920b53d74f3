package catalog

import (
	"context"
	"database/sql"
	"errors"
)

// Copy writes a consistent copy of the catalog at from, which a server may
// have open, to the new file to. It does not migrate. It returns the digests
// of the roots that the copy's snapshots need.
func Copy(ctx context.Context, from, to string) (roots map[string]bool, err error) {
	err = readOnly(from, func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, `VACUUM INTO $1`, to)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = readOnly(to, func(db *sql.DB) error {
		roots, err = textSet(ctx, session{sqliteEngine{}, db}, `SELECT DISTINCT root FROM snapshots`)
		return err
	})
	return roots, err
}

func readOnly(path string, use func(*sql.DB) error) error {
	db, err := sql.Open("sqlite", fileURL(path)+"?mode=ro&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}
