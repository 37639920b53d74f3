package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxUploadFiles bounds one multipart upload, whose answer lists every file.
const maxUploadFiles = 100_000

func (e *edge) filesFor(r *request) (agent.Files, error) {
	client, err := e.service.Agent(r.Context(), r.caller, r.sandbox.ID)
	if err != nil {
		return agent.Files{}, err
	}
	return client.Files(r.query.Get("username")), nil
}

func (e *edge) downloadFile(w http.ResponseWriter, r *request) error {
	files, err := e.filesFor(r)
	if err != nil {
		return err
	}
	part, partial := requestedRange(r.Header)
	file, err := files.Read(r.Context(), r.query.Get("path"), part)
	if err != nil {
		return err
	}
	defer file.Close()

	if partial && file.Length == 0 {
		httpx.SetContentRange(w.Header(), 0, 0, file.Info.Size)
		return writeJSON(w, http.StatusRequestedRangeNotSatisfiable,
			errorBody{Code: http.StatusRequestedRangeNotSatisfiable, Message: "the range starts past the end of the file"})
	}
	markDownload(w.Header(), file.Info.Name)
	if err := httpx.SendFile(w, r.Request, file, partial); err != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

// markDownload is [httpx.MarkDownload] with the type and the content policy of E2B's routes.
func markDownload(h http.Header, name string) {
	httpx.MarkDownload(h, "application/octet-stream", name)
	h.Set("Content-Security-Policy", "sandbox")
}

// requestedRange returns the part of a file that a request asks for. As HTTP
// permits, a range that is malformed or has a condition means the whole file.
func requestedRange(h http.Header) (part agent.Range, partial bool) {
	if h.Get("Range") == "" || h.Get("If-Range") != "" {
		return agent.Range{}, false
	}
	part, err := httpx.ParseRange(h.Get("Range"))
	return part, err == nil
}

type writtenFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (e *edge) uploadFiles(w http.ResponseWriter, r *request) error {
	files, err := e.filesFor(r)
	if err != nil {
		return err
	}
	options := agent.WriteOptions{Xattrs: metadataChange(r.Header)}
	written := []writtenFile{}
	err = eachUpload(r, httpx.Upload(w, r.Request), func(path string, content io.Reader) error {
		switch {
		case path == "":
			return invalid("an uploaded file has no path").WithHint("Give the path parameter, or a filename.")
		case len(written) == maxUploadFiles:
			return sandbox.Errorf(sandbox.CodeTooLarge, "an upload holds at most %d files", maxUploadFiles)
		}
		info, err := files.Write(r.Context(), path, uploadReader{content}, options)
		written = append(written, writtenFile{Name: info.Name, Path: info.Path, Type: "file", Metadata: fileMetadata(info)})
		return err
	})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, written)
}

// metadataChange replaces a file's metadata with that in the X-Metadata-KEY headers.
func metadataChange(h http.Header) agent.XattrChange {
	change := agent.XattrChange{ClearPrefix: metadataXattr, Set: map[string]string{}}
	for name, values := range h {
		if key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); ok && key != "" {
			change.Set[metadataXattr+key] = values[0]
		}
	}
	return change
}

// eachUpload calls store for each file in r's body, in either of its forms.
func eachUpload(r *request, body io.Reader, store func(path string, content io.Reader) error) error {
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return brokenUpload(err)
		}
	default:
		return invalid("the Content-Encoding %q is not supported", encoding).WithHint("Use gzip, or none.")
	}

	path := r.query.Get("path")
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType == "application/octet-stream" {
		return store(path, body)
	}
	if mediaType != "multipart/form-data" {
		return invalid("an upload is multipart/form-data or application/octet-stream, not %q", mediaType)
	}
	parts := multipart.NewReader(body, parameters["boundary"])
	stored := 0
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a body that broke off.
			return nil
		} else if err != nil {
			return brokenUpload(err)
		}
		if part.FormName() != "file" {
			continue
		}
		if path != "" && stored > 0 {
			return invalid("an upload with the path parameter holds one file")
		}
		if err := store(cmp.Or(path, partPath(part)), part); err != nil {
			return err
		}
		stored++
	}
}

// formEscapes undoes what browsers, Node and httpx do to a filename.
var formEscapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

// partPath returns a part's whole filename. Part.FileName would drop its directories.
func partPath(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return formEscapes.Replace(parameters["filename"])
}

// uploadReader blames the client for a body that can't be decompressed or split into parts.
type uploadReader struct{ io.Reader }

func (u uploadReader) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = brokenUpload(err)
	}
	return n, err
}

func brokenUpload(err error) error {
	if sandbox.CodeOf(err) == sandbox.CodeInvalid {
		return err
	}
	return invalid("the upload is damaged or broke off: %v", err)
}
