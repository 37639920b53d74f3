package httpx

import (
	"errors"
	"log/slog"
	"math"
	"net/http"
	"strconv"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Visible returns what a client may see of err: the [sandbox.Error] in its
// chain. Any other error is the operator's. Visible logs it with the key-value
// pairs in logAttrs, and returns standIn.
func Visible(err error, standIn *sandbox.Error, logAttrs ...any) *sandbox.Error {
	if failure, ok := errors.AsType[*sandbox.Error](err); ok {
		return failure
	}
	slog.With(logAttrs...).Error("request failed", "error", err)
	return standIn
}

// SetRetryAfter tells the client when to try again, if failure knows.
func SetRetryAfter(h http.Header, failure *sandbox.Error) {
	if failure.RetryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(int(math.Ceil(failure.RetryAfter.Seconds()))))
	}
}
