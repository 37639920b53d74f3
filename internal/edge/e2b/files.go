package e2b

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strconv"
	"strings"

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
	part, partial := parseRange(r.Header)
	file, err := files.Read(r.Context(), r.query.Get("path"), part)
	if err != nil {
		return err
	}
	defer file.Close()

	status := http.StatusOK
	if partial {
		if file.Length == 0 {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", file.Info.Size))
			return writeJSON(w, http.StatusRequestedRangeNotSatisfiable,
				errorBody{Code: http.StatusRequestedRangeNotSatisfiable, Message: "the range starts past the end of the file"})
		}
		status = http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", file.Offset, file.Offset+file.Length-1, file.Info.Size))
	}
	markDownload(w.Header(), file.Info.Name)
	w.Header().Set("Content-Length", strconv.FormatInt(file.Length, 10))
	w.WriteHeader(status)
	if r.Method != http.MethodHead {
		if _, err := io.Copy(w, file); err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	return nil
}

// markDownload keeps a browser from running a guest's bytes in the API's origin.
func markDownload(h http.Header, name string) {
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	h.Set("Content-Security-Policy", "sandbox")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	h.Set("Accept-Ranges", "bytes")
}

// parseRange reads a Range header of one byte range. As HTTP permits, it takes
// any other, and one with a condition, to ask for the whole file.
func parseRange(h http.Header) (part agent.Range, ok bool) {
	spec, ok := strings.CutPrefix(h.Get("Range"), "bytes=")
	from, to, dash := strings.Cut(spec, "-")
	if !ok || !dash || h.Get("If-Range") != "" {
		return part, false
	}
	first, firstErr := strconv.ParseUint(from, 10, 62)
	last, lastErr := strconv.ParseUint(to, 10, 62)
	switch {
	case from == "" && lastErr == nil && last > 0:
		return agent.Range{Offset: -int64(last)}, true
	case firstErr == nil && to == "":
		return agent.Range{Offset: int64(first)}, true
	case firstErr == nil && lastErr == nil && first <= last:
		return agent.Range{Offset: int64(first), Length: int64(last-first) + 1}, true
	}
	return part, false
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
	err = eachUpload(r, uploadOf(w, r), func(path string, content io.Reader) error {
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
	for stored := 0; ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a body that broke off.
			return nil
		} else if err != nil {
			return brokenUpload(err)
		}
		if part.FormName() != "file" {
			continue
		}
		target := path
		if target == "" {
			target = partPath(part)
		} else if stored++; stored > 1 {
			return invalid("an upload with the path parameter holds one file")
		}
		if err := store(target, part); err != nil {
			return err
		}
	}
}

// formEscapes undoes what browsers, Node and httpx do to a filename.
var formEscapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

// partPath returns a part's whole filename. Part.FileName would drop its directories.
func partPath(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return formEscapes.Replace(parameters["filename"])
}

// uploadReader blames the client for a body that can't be read.
type uploadReader struct{ io.Reader }

func (u uploadReader) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = brokenUpload(err)
	}
	return n, err
}

func brokenUpload(err error) error { return invalid("the upload is damaged or broke off: %v", err) }
