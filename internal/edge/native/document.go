package native

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

//go:generate go run ./gendoc ../../../api/v1/openapi.json

const schemaPrefix = "#/components/schemas/"

func newDocument() *huma.OpenAPI {
	schemas := huma.NewMapRegistry(schemaPrefix, schemaName)
	schemas.RegisterTypeAlias(reflect.TypeFor[errorResponse](), reflect.TypeFor[v1.ErrorResponse]())
	return &huma.OpenAPI{
		Info: &huma.Info{
			Title:   "brig",
			Version: "1",
			Description: "Sandboxes for AI agents. Version 1 only grows: ignore the fields, codes and event types " +
				"that you do not know. The server refuses fields and parameters that it does not know.",
			License: &huma.License{Name: "Apache-2.0", Identifier: "Apache-2.0"},
		},
		Components: &huma.Components{
			Schemas: schemas,
			SecuritySchemes: map[string]*huma.SecurityScheme{
				"bearer": {Type: "http", Scheme: "bearer", Description: "An API key, or a sandbox's token."},
				"header": {Type: "apiKey", In: "header", Name: "X-API-Key"},
			},
		},
		Security:       []map[string][]string{{"bearer": {}}, {"header": {}}},
		OnAddOperation: []huma.AddOpFunc{allowEmptyBody},
	}
}

// schemaName names the schema of a Page[Sandbox] SandboxPage.
func schemaName(t reflect.Type, hint string) string {
	name := huma.DefaultSchemaNamer(t, hint)
	if strings.HasPrefix(t.Name(), "Page[") {
		return strings.TrimPrefix(name, "Page") + "Page"
	}
	return name
}

// allowEmptyBody lets a request leave out a body that has no required field.
func allowEmptyBody(document *huma.OpenAPI, o *huma.Operation) {
	if o.RequestBody == nil || o.RequestBody.Content["application/json"] == nil {
		return
	}
	if body := document.Components.Schemas.SchemaFromRef(o.RequestBody.Content["application/json"].Schema.Ref); body != nil {
		o.RequestBody.Required = len(body.Required) > 0
	}
}

// Document returns the OpenAPI document of the routes.
func Document() ([]byte, error) {
	document := newAPI(nil).huma.OpenAPI()
	// Answers may gain fields, so no schema is published as closed.
	for _, schema := range document.Components.Schemas.Map() {
		if schema.AdditionalProperties == false {
			schema.AdditionalProperties = nil
		}
	}
	text, err := json.MarshalIndent(document, "", "  ")
	return append(text, '\n'), err
}

func (a *api) documentRoutes() {
	get := op("getOpenAPI", "GET /openapi.json", "Get this document")
	get.Responses["200"] = &huma.Response{
		Description: "OK",
		Content:     map[string]*huma.MediaType{"application/json": {Schema: &huma.Schema{Type: huma.TypeObject}}},
	}
	document := sync.OnceValues(Document)
	raw(a, get, func(_ context.Context, _ sandbox.Caller, _ *struct{}, w http.ResponseWriter, _ *http.Request) error {
		text, err := document()
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		_, err = w.Write(text)
		return err
	})
}
