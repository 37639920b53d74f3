//go:build full

package upgrade

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.yaml.in/yaml/v3"
)

func TestNothingThatTheReleaseOfferedIsGone(t *testing.T) {
	old, current := checkouts(t)
	for name, c := range map[string]struct {
		list func(t *testing.T, checkout string) []string
		// known shows that the list is read.
		known string
	}{
		"routes and fields":  {apiFacts, "/components/schemas/Snapshot/properties/off_host/type = boolean"},
		"commands and flags": {commandFacts, "brig template build --no-cache"},
		"Go client":          {goFacts, "client.*Client.DeleteSandbox func(context.Context, string) error"},
		"MCP tools":          {toolFacts, "/run_command/inputSchema/properties/command/type = string"},
		"chart values":       {chartFacts, "/keys/existingSecret"},
	} {
		t.Run(name, func(t *testing.T) {
			offered := c.list(t, old)
			if !slices.Contains(offered, c.known) {
				t.Fatalf("%q is not among %.2000q", c.known, offered)
			}
			expectKept(t, offered, c.list(t, current))
		})
	}
}

// A program that sends what the release asked for must not be asked for more.
func TestNoRequestNeedsMoreThanItDid(t *testing.T) {
	old, current := checkouts(t)
	before := factsOf("", openAPI(old))
	after := factsOf("", openAPI(current))
	inRequests := requestSchemas(after)
	if !inRequests["Rule"] || inRequests["Snapshot"] {
		t.Fatalf("requests have the schemas %v", inRequests)
	}
	for _, fact := range after {
		holder, _, required := strings.Cut(fact, "/required")
		schema, isSchema := strings.CutPrefix(holder, "/components/schemas/")
		if !required || strings.HasSuffix(fact, "= false") || isSchema && !inRequests[schema] || slices.Contains(before, fact) {
			continue
		}
		// What is required of a new route or schema breaks nobody.
		owner, _, _ := strings.Cut(holder, "/parameters/")
		if slices.ContainsFunc(before, func(known string) bool { return strings.HasPrefix(known, owner+"/") }) {
			t.Errorf("this is new: %s", fact)
		}
	}
}

var schemaReference = regexp.MustCompile(`^(?:/components/schemas/(\w+)|.*/requestBody)/.*\$ref = .*/(\w+)$`)

// requestSchemas returns the schemas that some request's body holds, at any depth.
func requestSchemas(facts []string) map[string]bool {
	found := map[string]bool{"": true}
	for size := 0; size < len(found); {
		size = len(found)
		for _, fact := range facts {
			if match := schemaReference.FindStringSubmatch(fact); match != nil && found[match[1]] {
				found[match[2]] = true
			}
		}
	}
	return found
}

func expectKept(t *testing.T, before, after []string) {
	t.Helper()
	for _, fact := range before {
		if !slices.Contains(after, fact) {
			t.Errorf("this is gone: %s", fact)
		}
	}
}

// factsOf lists the leaves of a JSON value as "PATH = VALUE". In a path, an element of an array goes by its id or name.
func factsOf(path string, value any) (facts []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			facts = append(facts, factsOf(path+"/"+key, field)...)
		}
	case []any:
		for _, element := range value {
			at := path
			if fields, ok := element.(map[string]any); ok {
				for _, key := range []string{"id", "name"} {
					if fields[key] != nil {
						at += fmt.Sprint("/", fields[key])
					}
				}
			}
			facts = append(facts, factsOf(at, element)...)
		}
	default:
		facts = []string{fmt.Sprint(path, " = ", value)}
	}
	return facts
}

// changeable matches the facts of a schema that may go: prose, and demands on the caller.
var changeable = regexp.MustCompile(`^/info/|/(description|summary|title|examples?|required|minimum|maximum|m..Length|m..Items) = |/examples?/`)

func openAPI(checkout string) any {
	return decode(string(must(os.ReadFile(filepath.Join(checkout, "api", "v1", "openapi.json")))))
}

func apiFacts(_ *testing.T, checkout string) []string {
	return slices.DeleteFunc(factsOf("", openAPI(checkout)), changeable.MatchString)
}

func toolFacts(t *testing.T, checkout string) []string {
	server := exec.Command(filepath.Join(checkout, "bin", "brig"), "mcp")
	server.Env = []string{"BRIG_API_KEY=unused"}
	session := must(mcp.NewClient(&mcp.Implementation{Name: "upgrade"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil))
	defer session.Close()
	tools := must(json.Marshal(must(session.ListTools(t.Context(), nil)).Tools))
	return slices.DeleteFunc(factsOf("", decode(string(tools))), changeable.MatchString)
}

func chartFacts(_ *testing.T, checkout string) (names []string) {
	var list func(path string, value any)
	list = func(path string, value any) {
		names = append(names, path)
		fields, _ := value.(map[string]any)
		for key, field := range fields {
			list(path+"/"+key, field)
		}
	}
	var values any
	must(0, yaml.Unmarshal(must(os.ReadFile(filepath.Join(checkout, "deploy", "chart", "values.yaml"))), &values))
	list("", values)
	return names
}

var (
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)
	commandLine = regexp.MustCompile(`(?m)^([\w-]+)\t`)
)

// commandFacts lists every command with each of its flags, which are the server's settings too.
func commandFacts(_ *testing.T, checkout string) (facts []string) {
	brig := func(args ...string) string {
		return string(must(exec.Command(filepath.Join(checkout, "bin", "brig"), args...).Output()))
	}
	for pending := [][]string{nil}; len(pending) > 0; pending = pending[1:] {
		command := pending[0]
		name := strings.Join(append([]string{"brig"}, command...), " ")
		for _, flag := range flagLine.FindAllStringSubmatch(brig(append([]string{"help"}, command...)...), -1) {
			facts = append(facts, name+" "+flag[2])
			if flag[1] != "" {
				facts = append(facts, name+" "+flag[1]+" is "+flag[2])
			}
		}
		for _, child := range commandLine.FindAllStringSubmatch(brig(slices.Concat([]string{"__complete", "help"}, command, []string{""})...), -1) {
			pending = append(pending, append(slices.Clone(command), child[1]))
		}
	}
	return facts
}

// goFacts lists the exported names of the public packages, with their types.
func goFacts(_ *testing.T, checkout string) (facts []string) {
	for _, pkg := range []string{"client", "api/v1"} {
		for _, path := range must(filepath.Glob(filepath.Join(checkout, pkg, "*.go"))) {
			file := must(parser.ParseFile(token.NewFileSet(), path, nil, 0))
			if strings.HasSuffix(path, "_test.go") || !ast.FileExports(file) {
				continue
			}
			for _, fact := range exportsOf(file) {
				facts = append(facts, pkg+"."+fact)
			}
		}
	}
	return facts
}

func exportsOf(file *ast.File) (facts []string) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			name := node.Name.Name
			if node.Recv != nil {
				name = types.ExprString(node.Recv.List[0].Type) + "." + name
			}
			if ast.IsExported(strings.TrimPrefix(name, "*")) {
				signature := &ast.FuncType{Params: unnamed(node.Type.Params), Results: unnamed(node.Type.Results)}
				facts = append(facts, name+" "+types.ExprString(signature))
			}
			return false
		case *ast.ValueSpec:
			for _, name := range node.Names {
				facts = append(facts, name.Name)
			}
		case *ast.TypeSpec:
			facts = append(facts, node.Name.Name)
			if record, ok := node.Type.(*ast.StructType); ok {
				for _, field := range record.Fields.List {
					if field.Names == nil {
						facts = append(facts, node.Name.Name+" embeds "+types.ExprString(field.Type))
					}
					for _, name := range field.Names {
						facts = append(facts, node.Name.Name+"."+name.Name+" "+types.ExprString(field.Type))
					}
				}
			}
		}
		return true
	})
	return facts
}

// unnamed returns parameters without their names, which no caller depends on.
func unnamed(list *ast.FieldList) *ast.FieldList {
	plain := &ast.FieldList{}
	if list == nil {
		return plain
	}
	for _, field := range list.List {
		for range max(len(field.Names), 1) {
			plain.List = append(plain.List, &ast.Field{Type: field.Type})
		}
	}
	return plain
}
