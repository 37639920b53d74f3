// Package dirlock keeps a collection and a backup, which are different
// processes, from working on one directory at once.
package dirlock

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Lock waits for the lock of dir, or for the end of ctx.
func Lock(ctx context.Context, dir string) (unlock func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() {
				// A child that is being started shares the descriptor, so closing is not enough.
				_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
				f.Close()
			}, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			time.Sleep(20 * time.Millisecond)
			err = ctx.Err()
		}
		if err != nil {
			f.Close()
			return nil, err
		}
	}
}
