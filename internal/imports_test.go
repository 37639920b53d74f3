package internal

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/brig-sandbox/brig/"

// rings lists the parts of brig from the inside out. A part may import its own
// ring and those before it.
var rings = [][]string{
	{"sandbox", "api", "cgroup", "dirlock", "durable", "failpoint", "gnutar", "keyed", "relay", "textfile", "units", "version"},
	{"client", "guest", "network", "catalog", "kube", "peer", "snapshot", "telemetry", "transcript"},
	{"agent", "archive", "bench", "driver", "egress", "filestore", "webhook"},
	{"layer", "template", "secrets", "volume"},
	{"interpreter", "node", "transfer"},
	{"control"},
	{"local"},
	{"cluster", "edge"},
	{"cli", "server"},
}

// apart names what a package must not depend on, even through others.
var apart = map[string][]string{
	"internal/sandbox": {module},
	"api/v1":           {module},
	"client":           {module + "internal/sandbox"},
	"internal/control": {module + "internal/node", module + "internal/driver"},
	"cmd/brig-guest":   {"net/http", module + "internal/agent"},
}

func goList(t *testing.T, format string, patterns ...string) []string {
	t.Helper()
	output, err := exec.Command("go", append([]string{"list", "-f", format}, patterns...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func ringOf(t *testing.T, path string) int {
	t.Helper()
	part, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(path, module), "internal/"), "/")
	ring := slices.IndexFunc(rings, func(parts []string) bool { return slices.Contains(parts, part) })
	if ring < 0 {
		t.Errorf("%s is in no ring", path)
	}
	return ring
}

func TestImportsPointInward(t *testing.T) {
	for _, line := range goList(t, `{{.ImportPath}} {{join .Imports " "}}`, module+"internal/...", module+"api/...", module+"client") {
		importer, imports, _ := strings.Cut(line, " ")
		if imports == "" || strings.HasSuffix(importer, "test") || strings.HasSuffix(importer, "/testenv") {
			continue
		}
		for imported := range strings.FieldsSeq(imports) {
			// The two ends of the volumes' protocol share its definition.
			if strings.HasPrefix(imported, module) && !strings.HasSuffix(imported, "/volumewire") && ringOf(t, imported) > ringOf(t, importer) {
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
