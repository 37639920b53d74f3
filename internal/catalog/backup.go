package catalog

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
)

// Copy writes a consistent copy of the catalog at from, which a server may
// have open, to the new file to. It does not migrate.
func Copy(ctx context.Context, from, to string) error {
	db, err := sql.Open("sqlite", fileURL(from)+"?mode=ro&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO $1`, to)
	return errors.Join(err, db.Close())
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", OmitHost: true, Path: path}).String()
}
