package httpx

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// uploadStallTimeout is how long an upload may send nothing.
const uploadStallTimeout = 5 * time.Minute

// Upload returns r's body. A read fails with invalid_argument if the client
// stalls or the body breaks off. The time between reads does not count, so a
// slow consumer never fails an upload.
func Upload(w http.ResponseWriter, r *http.Request) io.Reader {
	return upload{r.Body, http.NewResponseController(w)}
}

type upload struct {
	body io.Reader
	conn *http.ResponseController
}

func (u upload) Read(p []byte) (int, error) {
	// A request that is served in process has no connection, and so no deadline.
	_ = u.conn.SetReadDeadline(time.Now().Add(uploadStallTimeout))
	n, err := u.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		// The deadline stays, or the server would wait for the rest of the body before it answers.
		return n, sandbox.Errorf(sandbox.CodeInvalid, "the upload broke off: %v", err).WithHint("Send it again.")
	}
	_ = u.conn.SetReadDeadline(time.Time{})
	return n, err
}

// jsonExpansion is about the memory that a byte of JSON takes, read, checked and decoded.
const jsonExpansion = 8

// BufferBody makes r's body reserve memory as it is read, for a handler that decodes it whole.
// A read that finds none fails with rate_limited.
func BufferBody(r *http.Request) *budget.Reader {
	body := budget.NewReader(r.Context(), r.Body, jsonExpansion)
	r.Body = struct {
		io.Reader
		io.Closer
	}{body, r.Body}
	return body
}
