package native

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// maxJSONBody applies unless an operation sets MaxBodyBytes.
	maxJSONBody     = 8 << 20
	jsonBodyTimeout = time.Minute
)

// A route is added by one of [route], [action], [raw] and [stream]. Its input
// is a huma input struct: fields tagged path, query or header, and Body for JSON.

// op describes a route. The pattern is a method and a path under [v1.Prefix].
// The id is a promise: generated clients name their methods after it.
func op(id, pattern, summary string, options ...func(*huma.Operation)) huma.Operation {
	method, path, _ := strings.Cut(pattern, " ")
	o := huma.Operation{
		OperationID: id, Method: method, Path: v1.Prefix + path, Summary: summary,
		MaxBodyBytes: maxJSONBody, BodyReadTimeout: jsonBodyTimeout,
		Responses: map[string]*huma.Response{},
	}
	for _, option := range options {
		option(&o)
	}
	return o
}

// describe is an option of [op] that adds to the summary.
func describe(text string) func(*huma.Operation) {
	return func(o *huma.Operation) { o.Description = text }
}

// status is an option of [op] that sets the status of success.
func status(code int) func(*huma.Operation) {
	return func(o *huma.Operation) { o.DefaultStatus = code }
}

// takesBytes is an option of [op] for a handler that reads [uploadOf].
func takesBytes(mediaType string) func(*huma.Operation) {
	return func(o *huma.Operation) { o.RequestBody = &huma.RequestBody{Content: bytesContent(mediaType)} }
}

// givesBytes is an option of [op] for a [raw] handler that answers with bytes.
func givesBytes(mediaType string) func(*huma.Operation) {
	return func(o *huma.Operation) {
		o.Responses["200"] = &huma.Response{Description: "OK", Content: bytesContent(mediaType)}
	}
}

func bytesContent(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

func schemaOf[T any](a *api) *huma.Schema {
	return a.huma.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
}

// SandboxPath is embedded in the input of each route under /sandboxes/{sandbox}.
// Like every embedded input it is exported, or huma would not see it.
type SandboxPath struct {
	Sandbox string `path:"sandbox" doc:"The sandbox's id or name."`
}

// PageQuery is embedded in the input of a route that answers with a [v1.Page].
type PageQuery struct {
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" default:"100" doc:"The most items on the page."`
	Cursor string `query:"cursor" doc:"The next_cursor of the page before."`
}

func (q PageQuery) request() sandbox.PageRequest {
	return sandbox.PageRequest{Limit: q.Limit, Cursor: q.Cursor}
}

// route adds a route that answers with Out as JSON.
func route[In, Out any](a *api, o huma.Operation, handle func(context.Context, sandbox.Caller, *In) (Out, error)) {
	add(a, o, func(x *exchange, in *In) (*struct{ Body Out }, error) {
		out, err := handle(x.r.Context(), x.caller, in)
		return &struct{ Body Out }{out}, err
	})
}

// action adds a route that answers 204.
func action[In any](a *api, o huma.Operation, handle func(context.Context, sandbox.Caller, *In) error) {
	add(a, o, func(x *exchange, in *In) (*struct{}, error) {
		return nil, handle(x.r.Context(), x.caller, in)
	})
}

// raw adds a route that writes its own answer, which o must describe. An error
// that comes after the answer has begun breaks the connection.
func raw[In any](a *api, o huma.Operation, handle func(context.Context, sandbox.Caller, *In, http.ResponseWriter, *http.Request) error) {
	add(a, o, func(x *exchange, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(huma.Context) {
			if err := handle(x.r.Context(), x.caller, in, x.w, x.r); err != nil {
				x.fail(err)
			}
		}}, nil
	})
}

func add[In, Out any](a *api, o huma.Operation, handle func(*exchange, *In) (*Out, error)) {
	o.Responses["default"] = &huma.Response{
		Description: "A failure.",
		Content:     map[string]*huma.MediaType{"application/json": {Schema: schemaOf[v1.ErrorResponse](a)}},
	}
	if _, takesJSON := reflect.TypeFor[In]().FieldByName("Body"); takesJSON {
		o.Middlewares = append(o.Middlewares, func(ctx huma.Context, next func(huma.Context)) {
			// `curl -d` calls its JSON a form.
			exchangeOf(ctx.Context()).r.Header.Set("Content-Type", "application/json")
			request, _ := humago.Unwrap(ctx)
			httpx.BufferBody(request)
			next(ctx)
		})
	}
	huma.Register(a.huma, o, func(ctx context.Context, in *In) (*Out, error) {
		x := exchangeOf(ctx)
		out, err := handle(x, in)
		if err != nil {
			return nil, x.failure(err)
		}
		return out, nil
	})
}

// unmarshalJSON takes a byte order mark, and refuses bytes that decoding would silently replace.
func unmarshalJSON(data []byte, value any) error {
	if !utf8.Valid(data) {
		return errors.New("it is not UTF-8")
	}
	return json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), value)
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	return newEncoder(w).Encode(value)
}

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// uploadOf returns the body of the request being served. It fails if the client stalls.
func uploadOf(ctx context.Context) io.Reader {
	x := exchangeOf(ctx)
	return httpx.Upload(x.w, x.r)
}
