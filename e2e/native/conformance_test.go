//go:build e2e

package native

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

const documentPath = "../../api/v1/openapi.json"

// contract is the published document, as a judge of answers.
type contract struct {
	paths map[string]any
	mux   *http.ServeMux

	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

var loadContract = sync.OnceValues(func() (*contract, error) {
	text, err := os.ReadFile(documentPath)
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	// Closing the schemas also catches a field that the document lacks.
	for _, schema := range object(document, "components", "schemas") {
		object(schema)["additionalProperties"] = false
	}
	c := &contract{paths: object(document, "paths"), mux: http.NewServeMux(), compiler: jsonschema.NewCompiler()}
	for path, operations := range c.paths {
		for method := range object(operations) {
			c.mux.Handle(strings.ToUpper(method)+" "+path, http.NotFoundHandler())
		}
	}
	c.compiler.AssertFormat()
	return c, c.compiler.AddResource("openapi.json", document)
})

func object(value any, keys ...string) map[string]any {
	found, _ := value.(map[string]any)
	for _, key := range keys {
		found, _ = found[key].(map[string]any)
	}
	return found
}

// schemaOf returns the schema of resp's body, or nil if that is not JSON.
func (c *contract) schemaOf(resp *http.Response, mediaType string) (*jsonschema.Schema, error) {
	location := []string{"components", "schemas", "ErrorResponse"}
	if _, pattern := c.mux.Handler(resp.Request); pattern != "" {
		method, path, _ := strings.Cut(pattern, " ")
		status := strconv.Itoa(resp.StatusCode)
		if resp.StatusCode >= http.StatusBadRequest {
			status = "default"
		}
		location = []string{"paths", path, strings.ToLower(method), "responses", status, "content", mediaType, "schema"}
		answer := object(c.paths, location[1:5]...)
		switch {
		case answer == nil || (answer["content"] != nil && object(answer, "content", mediaType) == nil):
			return nil, fmt.Errorf("the document has no answer %s of type %q", status, mediaType)
		case answer["content"] == nil || !strings.Contains(mediaType, "json"):
			return nil, nil
		}
	}
	for i, segment := range location {
		location[i] = strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace(segment)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.compiler.Compile("openapi.json#/" + strings.Join(location, "/"))
}

// conformance is a transport that fails a request whose answer the document does not allow.
type conformance struct {
	*http.Transport
	*contract
}

func newConformance(t *testing.T) conformance {
	c, err := loadContract()
	if err != nil {
		t.Fatal(err)
	}
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return conformance{transport, c}
}

func (c conformance) RoundTrip(req *http.Request) (*http.Response, error) {
	// Raw output has no schema. So a client that attaches gets JSON, as from an older server.
	if strings.HasSuffix(req.URL.Path, "/output") {
		req = req.Clone(req.Context())
		req.Header.Del("Accept")
	}
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	schema, err := c.schemaOf(resp, mediaType)
	if resp.Header.Get(v1.HeaderRequestID) == "" {
		err = errors.New("the answer has no request id")
	}
	if err != nil {
		breach(req, err)
	}
	if schema != nil && req.Method != http.MethodHead {
		resp.Body = &validatedBody{ReadCloser: resp.Body, request: req, schema: schema, byLine: mediaType == v1.MediaTypeStream}
	}
	return resp, nil
}

// breach ends the tests. A mere error could be retried away, or pass for an expected one.
func breach(req *http.Request, err error) {
	panic(fmt.Sprintf("%s %s broke the OpenAPI document: %v", req.Method, req.URL, err))
}

type validatedBody struct {
	io.ReadCloser
	request *http.Request
	schema  *jsonschema.Schema
	byLine  bool
	pending []byte
}

func (b *validatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.pending = append(b.pending, p[:n]...)
	for b.byLine {
		line, rest, whole := bytes.Cut(b.pending, []byte("\n"))
		if !whole {
			break
		}
		b.validate(line)
		b.pending = rest
	}
	if errors.Is(err, io.EOF) {
		b.validate(b.pending)
		b.pending = nil
	}
	return n, err
}

func (b *validatedBody) validate(text []byte) {
	if len(text) == 0 {
		return
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err == nil {
		err = b.schema.Validate(value)
	}
	if err != nil {
		breach(b.request, err)
	}
}
