package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxJSONBody     = 8 << 20
	jsonBodyTimeout = time.Minute

	maxPageSize = 100
)

// readJSON decodes r's body into v, and leaves v as it is if there is none. A
// field that v lacks is an option that would be ignored, so it is refused.
func readJSON(w http.ResponseWriter, r *request, v any) error {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(jsonBodyTimeout))
	httpx.BufferBody(r.Request)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxJSONBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return sandbox.Errorf(sandbox.CodeTooLarge, "the request's body is larger than %d bytes", maxJSONBody)
	} else if sandbox.CodeOf(err) == sandbox.CodeRateLimited {
		return err
	} else if err != nil {
		return invalid("the request's body broke off: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{})

	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(v)
	switch {
	case err == nil && decoder.More():
		return invalid("the request's body holds more than one JSON value")
	case err == nil || errors.Is(err, io.EOF):
		return nil
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return unsupported(field[:min(len(field), 200)], "it is not known")
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return invalid("%s can't be the %.80s that the request gives", mismatch.Field, mismatch.Value)
	}
	return invalid("the request's body is not the JSON that this route takes: %.200s", err)
}

// writeJSON answers with v. It fails only if v can't be encoded, and has then written nothing.
func writeJSON(w http.ResponseWriter, status int, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(body)
	return nil
}

// noContent answers 204, unless err is set.
func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// intParameter returns a query parameter that must be from low to high, or absent.
func intParameter(r *request, name string, absent, low, high int64) (int64, error) {
	if !r.query.Has(name) {
		return absent, nil
	}
	n, err := strconv.ParseInt(r.query.Get(name), 10, 64)
	if err != nil || n < low || n > high {
		return 0, invalid("the parameter %s must be a whole number from %d to %d", name, low, high)
	}
	return n, nil
}

// pageRequest reads the limit and nextToken parameters.
func pageRequest(r *request) (sandbox.PageRequest, error) {
	limit, err := intParameter(r, "limit", maxPageSize, 1, maxPageSize)
	return sandbox.PageRequest{Limit: int(limit), Cursor: r.query.Get("nextToken")}, err
}

// writePage answers with a bare array, and the cursor in a header.
func writePage[T, Out any](w http.ResponseWriter, page sandbox.Page[T], convert func(T) Out) error {
	if page.Next != "" {
		w.Header().Set("X-Next-Token", page.Next)
	}
	return writeJSON(w, http.StatusOK, convertAll(page.Items, convert))
}

// writeAllPages answers a route that has no pages.
func writeAllPages[T, Out any](w http.ResponseWriter, fetch func(cursor string) (sandbox.Page[T], error), convert func(T) Out) error {
	var all sandbox.Page[T]
	for {
		page, err := fetch(all.Next)
		if err != nil {
			return err
		}
		all.Items = append(all.Items, page.Items...)
		all.Next = page.Next
		if all.Next == "" {
			return writePage(w, all, convert)
		}
	}
}

// convertAll never returns nil: clients take null for a missing array.
func convertAll[T, Out any](items []T, convert func(T) Out) []Out {
	out := make([]Out, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}
