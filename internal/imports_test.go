package internal

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/brig-sandbox/brig/"

// rings lists the parts of brig from the inside out. A part may import its own
// ring and those before it. A package belongs to the longest part that contains it.
var rings = [][]string{
	{"sandbox", "api", "lib", "driver/cgroup", "guest/wire"},
	{"client", "guest", "network", "store/catalog", "store/snapshot", "cluster/kube", "cluster/peer", "node/telemetry", "edge/transcript"},
	{"guest/agent", "store/archive", "store/filestore", "cli/bench", "driver", "network/egress", "control/webhook"},
	{"guest/layer", "template", "control/secrets", "store/volume"},
	{"guest/interpreter", "node"},
	{"control"},
	{"node/local"},
	{"cluster", "edge"},
	{"cli", "server"},
}

// apart names what a package must not depend on, even through others.
var apart = map[string][]string{
	"internal/sandbox": {module},
	"api/v1":           {module},
	"client":           {module + "internal/sandbox"},
	"internal/control": {module + "internal/node", module + "internal/driver"},
	"cmd/brig-guest":   {"net/http", module + "internal/guest/agent"},
}

func goList(t *testing.T, format string, patterns ...string) []string {
	t.Helper()
	output, err := exec.Command("go", append([]string{"list", "-f", format}, patterns...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func ringOf(t *testing.T, pkg string) int {
	t.Helper()
	part := strings.TrimPrefix(strings.TrimPrefix(pkg, module), "internal/")
	for ; part != "."; part = path.Dir(part) {
		if ring := slices.IndexFunc(rings, func(parts []string) bool { return slices.Contains(parts, part) }); ring >= 0 {
			return ring
		}
	}
	t.Errorf("%s is in no ring", pkg)
	return -1
}

func TestImportsPointInward(t *testing.T) {
	for _, line := range goList(t, `{{.ImportPath}} {{join .Imports " "}}`, module+"internal/...", module+"api/...", module+"client") {
		importer, imports, _ := strings.Cut(line, " ")
		if imports == "" || strings.HasSuffix(importer, "test") || strings.HasSuffix(importer, "/testenv") {
			continue
		}
		for imported := range strings.FieldsSeq(imports) {
			if strings.HasPrefix(imported, module) && ringOf(t, imported) > ringOf(t, importer) {
				t.Errorf("%s imports %s, which is further out", importer, imported)
			}
		}
	}
	for importer, banned := range apart {
		for _, dependency := range goList(t, `{{join .Deps "\n"}}`, module+importer) {
			if slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
				t.Errorf("%s depends on %s", importer, dependency)
			}
		}
	}
}
