package server_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/brig-sandbox/brig/internal/server"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestEverySettingInTheConfigurationFileLoads(t *testing.T) {
	commented := regexp.MustCompile(`(?m)^#([a-z-]+): `)
	shipped, err := os.ReadFile(filepath.Join(testenv.Repo(), "deploy", "config.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	text, file := string(shipped), filepath.Join(t.TempDir(), "config.yaml")

	var config server.Config
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.Bind(flags)
	err = os.WriteFile(file, []byte(commented.ReplaceAllString(text, "$1: ")), 0o600)
	if err := errors.Join(err, flags.Set("config", file), config.Load(flags)); err != nil {
		t.Fatal(err)
	}

	loaded := 0
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		defaults, _, _ := strings.Cut(paragraph, "# Example")
		for _, match := range commented.FindAllStringSubmatch(defaults, -1) {
			flag := flags.Lookup(match[1])
			if loaded++; !flag.Changed || flag.Value.String() != flag.DefValue {
				t.Errorf("%s is shown as %s, and its default is %s", flag.Name, flag.Value, flag.DefValue)
			}
		}
	}
	if loaded == 0 {
		t.Error("the file shows no defaults")
	}
}
