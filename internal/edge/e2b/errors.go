package e2b

import (
	"net/http"
	"strings"

	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// errorBody is E2B's error. Its JavaScript client reads the status from Code,
// which only on the routes of a volume's content is a string instead.
type errorBody struct {
	Code      any    `json:"code"`
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId,omitempty"`
}

func invalid(format string, args ...any) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeInvalid, format, args...)
}

// unsupported refuses an option of E2B's that brig can't honour.
func unsupported(option, why string) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeUnsupported, "brig does not support the option %s: %s", option, why)
}

// notRunning reports whether err says that the sandbox has ended, or is paused and stays so.
func notRunning(err error) bool {
	code := sandbox.CodeOf(err)
	return code == sandbox.CodeSandboxNotFound || code == sandbox.CodeSandboxGone || code == sandbox.CodeSandboxPaused
}

// visible returns what a user may see of err, and logs what they may not.
func visible(route string, err error) *sandbox.Error {
	standIn := sandbox.Errorf(sandbox.CodeInternal, "internal error").WithHint("The server's log has the cause.")
	return httpx.Visible(err, standIn, "route", route)
}

// describe joins a failure's message and hint: E2B's errors have one text.
func describe(failure *sandbox.Error) string {
	if failure.Hint == "" {
		return failure.Message
	}
	return strings.TrimSuffix(failure.Message, ".") + ". " + failure.Hint
}

// describeNotRunning begins with the words by which clients tell a sandbox that does not run from one that can't be reached.
func describeNotRunning(failure *sandbox.Error) string {
	const words = "The sandbox was not found"
	if failure.Code == sandbox.CodeSandboxNotFound {
		return words
	}
	return words + " running: " + describe(failure)
}

func statusOf(code sandbox.Code) int {
	switch code {
	case sandbox.CodeSandboxGone:
		return http.StatusNotFound
	case sandbox.CodeUnknownUser:
		return http.StatusUnauthorized
	default:
		return code.HTTPStatus()
	}
}

func errorOf(route string, err error) errorBody {
	failure := visible(route, err)
	return errorBody{Code: statusOf(failure.Code), Message: describe(failure)}
}

func writeError(w http.ResponseWriter, r *http.Request, auth Auth, err error) {
	if r.Context().Err() != nil && sandbox.CodeOf(err) == sandbox.CodeInternal {
		panic(http.ErrAbortHandler)
	}
	failure := visible(r.Pattern, err)
	status := statusOf(failure.Code)
	body := errorOf(r.Pattern, failure)
	switch {
	case auth == AuthVolumeToken:
		body.Code = failure.Code
	case auth.inside() && notRunning(failure):
		status = http.StatusBadGateway
		body.Code, body.SandboxID, body.Message = status, sandboxID(r), describeNotRunning(failure)
	}
	httpx.SetRetryAfter(w.Header(), failure)
	_ = writeJSON(w, status, body)
}
