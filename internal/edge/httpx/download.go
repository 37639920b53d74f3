package httpx

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"strconv"

	"github.com/brig-sandbox/brig/internal/guest/agent"
)

// Confine marks an answer as bytes from a guest, which a browser must neither
// show as a page of the API's origin nor cache.
func Confine(h http.Header) {
	h.Set("Content-Disposition", "attachment")
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
}

// MarkDownload is [Confine] for a file with a type and a name.
func MarkDownload(h http.Header, mediaType, filename string) {
	Confine(h)
	h.Set("Content-Type", mediaType)
	disposition := mime.FormatMediaType("attachment", map[string]string{"filename": filename})
	h.Set("Content-Disposition", cmp.Or(disposition, "attachment"))
}

// SendFile answers with the bytes of file, after [MarkDownload]. partial says
// that they answer a range, which must not be empty. An error means that the
// answer broke off, and the caller must break the connection.
func SendFile(w http.ResponseWriter, r *http.Request, file *agent.File, partial bool) error {
	w.Header().Set("Accept-Ranges", "bytes")
	w.Header().Set("Content-Length", strconv.FormatInt(file.Length, 10))
	status := http.StatusOK
	if partial {
		status = http.StatusPartialContent
		SetContentRange(w.Header(), file.Offset, file.Length, file.Info.Size)
	}
	w.WriteHeader(status)
	if r.Method == http.MethodHead {
		return nil
	}
	_, err := io.Copy(w, file)
	return err
}
