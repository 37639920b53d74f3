package catalog

import (
	"context"
	"time"
)

// SharedFile returns the object that holds the file called name, or "", and marks the file as used.
func (c *Catalog) SharedFile(ctx context.Context, name string, now time.Time) (string, error) {
	objects, err := texts(ctx, c.direct, `UPDATE shared_files SET used_at = $2 WHERE name = $1 RETURNING object`, name, now.UnixNano())
	if err != nil || len(objects) == 0 {
		return "", err
	}
	return objects[0], nil
}

// PutSharedFile records the object that holds a file, unless there is one.
func (c *Catalog) PutSharedFile(ctx context.Context, name, object string, now time.Time) error {
	_, err := c.exec(ctx, `INSERT INTO shared_files (name, object, used_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, name, object, now.UnixNano())
	return err
}

// ExpireSharedFiles forgets the files that unwanted picks, of those last used before a time.
func (c *Catalog) ExpireSharedFiles(ctx context.Context, before time.Time, unwanted func(name string) bool) error {
	names, err := texts(ctx, c.reader, `SELECT name FROM shared_files WHERE used_at < $1`, before.UnixNano())
	for _, name := range names {
		if err == nil && unwanted(name) {
			_, err = c.exec(ctx, `DELETE FROM shared_files WHERE name = $1 AND used_at < $2`, name, before.UnixNano())
		}
	}
	return err
}
