package native

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The failures that only HTTP has.
const (
	codeMethodNotAllowed = sandbox.Code(v1.CodeMethodNotAllowed)
	codeOutOfRange       = sandbox.Code(v1.CodeOutOfRange)
)

// defaultHints serve the failures that come with none.
var defaultHints = map[sandbox.Code]string{
	sandbox.CodeInvalid:       "Correct the request. " + v1.Prefix + "/openapi.json describes each one.",
	sandbox.CodeAlreadyExists: "Choose another name, or remove what has this one.",
	sandbox.CodeConflict:      "Look at its present state, and decide again.",
	sandbox.CodeTooLarge:      "Ask for less at a time.",
	sandbox.CodeUnavailable:   "Try again.",
	codeOutOfRange:            "Begin the range inside the file.",
}

func init() {
	// These variables are how huma lets an API choose its error shape.
	huma.NewError = func(status int, message string, _ ...error) huma.StatusError {
		return &errorResponse{status: status, Body: &v1.Error{Code: v1.CodeInternal, Message: message}}
	}
	huma.NewErrorWithContext = func(ctx huma.Context, status int, message string, details ...error) huma.StatusError {
		return exchangeOf(ctx.Context()).failure(validationError(ctx.Operation(), status, message, details))
	}
}

// errorResponse is [v1.ErrorResponse] as a huma.StatusError.
type errorResponse struct {
	status int
	Body   *v1.Error `json:"error"`
}

func (e *errorResponse) Error() string  { return e.Body.Message }
func (e *errorResponse) GetStatus() int { return e.status }

// validationError explains why huma refused a request. It never repeats a value,
// which could be a secret.
func validationError(o *huma.Operation, status int, message string, details []error) error {
	switch {
	case status == http.StatusRequestEntityTooLarge:
		return sandbox.Errorf(sandbox.CodeTooLarge, "the request's body must be under %d bytes", o.MaxBodyBytes).
			WithHint("Send large data as a file.")
	case status >= http.StatusInternalServerError && len(details) > 0:
		return fmt.Errorf("%s: %w", message, errors.Join(details...))
	}
	const maxShown = 5
	var problems []string
	for _, err := range details[:min(len(details), maxShown)] {
		detail, ok := errors.AsType[*huma.ErrorDetail](err)
		switch {
		case !ok:
			problems = append(problems, err.Error())
		case status == http.StatusBadRequest && detail.Location == "body":
			problems = append(problems, "the body is not valid JSON: "+detail.Message)
		default:
			problems = append(problems, fmt.Sprintf("%.200s: %s", strings.TrimPrefix(detail.Location, "body."), detail.Message))
		}
	}
	if len(problems) > 0 {
		message = strings.Join(problems, "; ")
	}
	return sandbox.Errorf(sandbox.CodeInvalid, "%s", message).
		WithHint("See the operation %s in %s/openapi.json.", o.OperationID, v1.Prefix)
}

// visible returns what the caller may see of err. What follows from the
// request's own end is no fault of the server's, and is not logged.
func (x *exchange) visible(err error) *sandbox.Error {
	if _, known := errors.AsType[*sandbox.Error](err); !known && x.r.Context().Err() != nil {
		return sandbox.Errorf(sandbox.CodeUnavailable, "the request was cut short").
			WithHint("The server may be restarting. Try again.")
	}
	standIn := sandbox.Errorf(sandbox.CodeInternal, "the server failed").WithHint("Look for %s in the server's log.", x.id)
	return httpx.Visible(err, standIn, "request_id", x.id, "method", x.r.Method, "path", x.r.URL.Path)
}

// failure returns what the caller is told of err, and sets the headers that go with it.
func (x *exchange) failure(err error) *errorResponse {
	known := x.visible(err)
	status := known.Code.HTTPStatus()
	switch known.Code {
	case codeMethodNotAllowed:
		status = http.StatusMethodNotAllowed
	case codeOutOfRange:
		status = http.StatusRequestedRangeNotSatisfiable
	case sandbox.CodeUnauthenticated:
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	httpx.SetRetryAfter(x.w.Header(), known)
	return &errorResponse{status: status, Body: &v1.Error{
		Code: v1.Code(known.Code), Message: known.Message, Hint: cmp.Or(known.Hint, defaultHints[known.Code]), RequestID: x.id,
		Cause: string(known.Cause), RetryAfter: v1.SecondsOf(known.RetryAfter),
	}}
}

// fail answers with err. If an answer has begun it breaks the connection
// instead, so that a part never reads as the whole.
func (x *exchange) fail(err error) {
	response := x.failure(err)
	if x.w.begun {
		panic(http.ErrAbortHandler)
	}
	x.w.Header().Del("Content-Length")
	x.w.Header().Del("Content-Disposition")
	_ = writeJSON(x.w, response.status, response)
}

func (x *exchange) recoverPanic() {
	value := recover()
	if value == nil {
		return
	}
	if err, ok := value.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		panic(value)
	}
	x.fail(fmt.Errorf("panic: %v\n%s", value, debug.Stack()))
}
