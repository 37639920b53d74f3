package control

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// burstSeconds is how many seconds' worth of requests may come at once.
const burstSeconds = 2

// rateLimits gives a team's keys one bucket, and each sandbox's token its own,
// so that an agent can't use up its team's.
type rateLimits struct {
	catalog *catalog.Catalog
	// perSecond applies to a team whose quota names no rate. Zero is no limit.
	perSecond int64

	mu      sync.Mutex
	buckets map[bucketKey]*rate.Limiter
}

type bucketKey struct{ team, sandboxID string }

func (l *rateLimits) allow(ctx context.Context, caller sandbox.Caller) error {
	bucket, err := l.bucket(ctx, bucketKey{caller.Team, caller.SandboxID})
	if err != nil || bucket.Allow() {
		return err
	}
	// No rate is below one a second.
	return sandbox.Errorf(sandbox.CodeRateLimited, "more than %v requests a second", bucket.Limit()).
		WithHint("Slow down, or ask an admin for a higher rate.").WithRetryAfter(time.Second)
}

func (l *rateLimits) bucket(ctx context.Context, key bucketKey) (*rate.Limiter, error) {
	l.mu.Lock()
	bucket := l.buckets[key]
	l.mu.Unlock()
	if bucket != nil {
		return bucket, nil
	}
	team, err := l.catalog.Team(ctx, key.team)
	if err != nil {
		return nil, err
	}
	bucket = rate.NewLimiter(rate.Inf, 0)
	if perSecond := cmp.Or(team.Quota.RequestsPerSecond, l.perSecond); perSecond > 0 {
		bucket = rate.NewLimiter(rate.Limit(perSecond), int(min(perSecond, 1<<20))*burstSeconds)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets[key] == nil {
		l.buckets[key] = bucket
	}
	return l.buckets[key], nil
}

// forgetRate makes a team's new rate apply at once.
func (l *rateLimits) forgetRate(team string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.buckets, func(key bucketKey, _ *rate.Limiter) bool { return key.team == team })
}

// prune drops the full buckets, which are the same as new ones.
func (l *rateLimits) prune(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.buckets, func(_ bucketKey, b *rate.Limiter) bool {
		return b.Limit() == rate.Inf || b.Tokens() >= float64(b.Burst())
	})
	return nil
}
