package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// ConnectionError reports that the server could not be reached, or that the
// connection broke before its answer was whole.
type ConnectionError struct {
	URL string
	Err error
}

func (e *ConnectionError) Error() string {
	if e.NeverSent() {
		return fmt.Sprintf("can't reach a brig server at %s: %v", e.URL, e.Err)
	}
	return fmt.Sprintf("the connection to %s failed: %v", e.URL, e.Err)
}

func (e *ConnectionError) Unwrap() error { return e.Err }

// NeverSent reports whether the request is known not to have reached the server.
func (e *ConnectionError) NeverSent() bool {
	op, ok := errors.AsType[*net.OpError](e.Err)
	return ok && op.Op == "dial"
}

func (c *Client) connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	return &ConnectionError{URL: c.url, Err: err}
}

// longAttempt is how long an attempt must have lasted for its failure to begin a new retry window.
const longAttempt = 15 * time.Second

// backoff paces the attempts of one call. Its zero value is ready.
type backoff struct {
	since time.Time
	delay time.Duration
}

// retry runs attempt until it succeeds, or r can't be repeated.
func (c *Client) retry(ctx context.Context, r request, attempt func() error) error {
	var wait backoff
	for {
		began := time.Now()
		err := attempt()
		if err == nil || (r.upload != nil && rereader(r.upload) == nil) {
			return err
		}
		// A request that the server had worked on for long has met a new outage, not the old one.
		if broken, ok := errors.AsType[*ConnectionError](err); ok && !broken.NeverSent() && time.Since(began) > longAttempt {
			wait = backoff{}
		}
		if err := c.waitToRetry(ctx, &wait, err, r.safeToRepeat()); err != nil {
			return err
		}
	}
}

// waitToRetry waits for the attempt that follows failure. It returns an error if there should be none.
func (c *Client) waitToRetry(ctx context.Context, wait *backoff, failure error, repeatable bool) error {
	if wait.since.IsZero() {
		wait.since = time.Now()
	}
	wait.delay = min(max(2*wait.delay, 20*time.Millisecond), time.Second)
	delay := wait.delay/2 + rand.N(wait.delay/2)

	var transient bool
	if broken, ok := errors.AsType[*ConnectionError](failure); ok {
		transient = c.reached.Load() && (repeatable || broken.NeverSent())
	} else if refusal, ok := errors.AsType[*v1.Error](failure); ok {
		transient = refusal.Code == v1.CodeRateLimited || (refusal.Code == v1.CodeUnavailable && repeatable)
		delay = max(delay, refusal.RetryAfter.Duration())
	}
	if !transient || delay > c.retryWindow-time.Since(wait.since) {
		return failure
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
