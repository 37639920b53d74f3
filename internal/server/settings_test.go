package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func load(t *testing.T, file string, args ...string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "brig.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	config, flags := &Config{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Bind(flags)
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		t.Fatal(err)
	}
	if err := config.Load(flags); err != nil {
		return nil, err
	}
	return config, config.check()
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const clean = "# sizes\ndefault-memory: 1.5g\nidle-timeout: 7d\nrequire-vm: yes\ndns:\n  - 127.0.0.2\n  - 127.0.0.3\nlisten:\n"
	for name, file := range map[string]string{
		"clean":      clean,
		"CRLF":       strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":        "\ufeff" + clean,
		"upper case": strings.ToUpper(clean),
		"snake case": strings.NewReplacer("default-", "default_", "idle-", "idle_").Replace(clean),
		"document":   "---\n" + clean + "---\n",
	} {
		c, err := load(t, file)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if c.DefaultMemory.MiB() != 1536 || time.Duration(c.IdleTimeout) != 7*24*time.Hour || !c.RequireVM ||
			len(c.Network.dialer.DNS) != 2 || c.Listen != "127.0.0.1:7070" {
			t.Errorf("%s: %+v", name, c)
		}
	}
	if _, err := load(t, "# nothing yet\n"); err != nil {
		t.Errorf("a file of comments: %v", err)
	}
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	t.Setenv("BRIG_POOL_SIZE", "2")
	t.Setenv("BRIG_MAX_SANDBOXES", "2")
	c, err := load(t, "pool-size: 3\nmax-sandboxes: 3\ndefault-cpus: 3\n", "--pool-size", "1")
	if err != nil || c.PoolSize != 1 || c.MaxSandboxes != 2 || c.DefaultCPUs != 3 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for file, want := range map[string]string{
		"pool-size: 1\npool-sise: 2\n":     `brig.yaml:2: "pool-sise" is not a setting`,
		"\n\ndefault-memory: lots\n":       "brig.yaml:3: default-memory: ",
		"pool-size: 1\r\novercommit: 0.5":  "brig.yaml:2: overcommit must be from 1",
		"pool-size: 1\nPool_Size: 2\n":     "brig.yaml:2: pool-size is set on line 1 already",
		"pool-size: [1, 2]\n":              "brig.yaml:1: pool-size takes a plain value",
		"runtime: docker\n":                "brig.yaml:1: runtime must be",
		"pool-size = 1\n":                  "brig.yaml:1: write each setting as `name: value`",
		"pool-size: 1\n\tlisten: x\n":      "line 2",
		"pool-size: 1\n---\nlisten: :80\n": "more than one YAML document",
	} {
		if _, err := load(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}
