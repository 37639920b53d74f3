package catalog

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// lockLife is how long a lock outlasts a holder that has died.
const lockLife = 12 * time.Second

// Lock waits for the lock called name, which every process that shares the
// catalog respects. held ends with ctx, and before a lock that can't be renewed
// passes on. Work that must never be done twice needs a check of its own.
func (c *Catalog) Lock(ctx context.Context, name string) (held context.Context, unlock func(), err error) {
	leave, err := c.locks.Lock(ctx, name)
	if err != nil || !c.shared {
		return ctx, leave, err
	}
	holder := sandbox.NewID("")
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		taken, err := c.take(ctx, name, holder, lockLife)
		if err != nil {
			leave()
			return nil, nil, err
		}
		if taken {
			break
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	held, cancel := context.WithCancel(ctx)
	renewed := make(chan struct{})
	go func() {
		defer close(renewed)
		defer cancel()
		c.renew(held, name, holder)
	}()
	return held, func() {
		defer leave()
		cancel()
		<-renewed
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockLife/4)
		defer cancel()
		_, _ = c.direct.exec(ctx, `DELETE FROM locks WHERE name = $1 AND holder = $2`, name, holder) // Failing that, it expires.
	}, nil
}

// renew keeps a lock until ctx ends or a renewal fails.
func (c *Catalog) renew(ctx context.Context, name, holder string) {
	for kept := true; kept; {
		select {
		case <-time.After(lockLife / 4):
		case <-ctx.Done():
			return
		}
		try, cancel := context.WithTimeout(ctx, lockLife/2)
		kept, _ = c.take(try, name, holder, lockLife)
		cancel()
	}
}

func (c *Catalog) take(ctx context.Context, name, holder string, life time.Duration) (bool, error) {
	now := c.engine.now()
	taken, err := c.direct.exec(ctx, `INSERT INTO locks AS l (name, holder, expires_at) VALUES ($1, $2, `+now+` + $3)
		ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
		WHERE l.holder = excluded.holder OR l.expires_at < `+now, name, holder, int64(life))
	return taken > 0, err
}

// TakeTurn returns true to one caller in each period, of all that share the catalog.
func (c *Catalog) TakeTurn(ctx context.Context, job string, period time.Duration) (bool, error) {
	return c.take(ctx, job, sandbox.NewID(""), period)
}

// Lead calls work whenever this process has the lock called job, until ctx ends.
// work returns when its context ends.
func (c *Catalog) Lead(ctx context.Context, job string, work func(context.Context)) {
	for {
		if held, unlock, err := c.Lock(ctx, job); err == nil {
			work(held)
			unlock()
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
	}
}
