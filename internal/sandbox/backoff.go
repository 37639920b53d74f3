package sandbox

import "time"

// The waits of a [Backoff] double from the first to the longest.
const (
	FirstBackoff   = time.Second
	LongestBackoff = time.Minute
)

// Backoff spaces the tries at work that nobody waits for. The zero value has not failed.
type Backoff struct {
	// Failures counts the tries in a row that failed, the last of them at FailedAt.
	Failures int
	FailedAt time.Time
}

// Failed returns b after one more failure.
func (b Backoff) Failed(now time.Time) Backoff {
	return Backoff{Failures: b.Failures + 1, FailedAt: now}
}

// RetryAt returns the earliest time for the next try, or zero if nothing has failed.
func (b Backoff) RetryAt() time.Time {
	if b.Failures == 0 {
		return time.Time{}
	}
	wait := FirstBackoff << min(b.Failures-1, 16)
	return b.FailedAt.Add(min(wait, LongestBackoff))
}
