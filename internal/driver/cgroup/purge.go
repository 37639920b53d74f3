package cgroup

import (
	"context"
	"errors"
)

// Purge ends every process below the named parent, and removes it and its groups.
func Purge(ctx context.Context, name string) error {
	parent, err := Open(name)
	if err != nil {
		return err
	}
	ids, err := parent.List()
	for _, id := range ids {
		err = errors.Join(err, parent.Group(id).Remove(ctx))
	}
	return errors.Join(err, parent.Close())
}
