package cli

import (
	"maps"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

func TestEnvFiles(t *testing.T) {
	t.Setenv("PASSED", "on")
	const text = `# a comment
PLAIN=a b # note
export SPACED = c
EMPTY= # none
PASSWORD=p$ss#1="x"
PASSED
NEVER_SET_HERE

DOUBLE="one\ntwo \"#\" $HOME" # note
SINGLE='one
\two'`
	want := map[string]string{
		"PLAIN": "a b", "SPACED": "c", "EMPTY": "", "PASSWORD": `p$ss#1="x"`, "PASSED": "on", "DOUBLE": "one\ntwo \"#\" $HOME", "SINGLE": "one\n\\two",
	}
	for _, saved := range []string{text, strings.ReplaceAll(text, "\n", "\r\n") + "\r\n"} {
		if got, err := parseEnvFile(saved); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	}
	for _, second := range []string{"two hunter2", "=hunter2", `B="hunter2`, `B='hunter'2`, "B=hunter\xff"} {
		if _, err := parseEnvFile("A=1\n" + second + "\n"); err == nil || !strings.HasPrefix(err.Error(), "line 2 ") || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: %v", second, err)
		}
	}
}

func TestAPolicyFilesErrorNamesItsLine(t *testing.T) {
	const policy = `{"egress": {
  "inject": [{"host": "a.test"}],
  "rules": [
    {"action": "allow", "hosts": ["a.test"]},
    {"action": "deny",
     "hosts": ["a.test",
               "b.test"]}]}}`
	for want, edit := range map[string][2]string{
		`line 6: unknown field "host"`:      {`     "hosts"`, `"host"`},
		"line 5: invalid character":         {`"deny",`, `deny,`},
		"line 5: egress.rules.action can't": {`"deny"`, "7"},
		"line 7: the file ends too soon":    {"]}}", "\n"},
		"line 8: more follows":              {"]}}", "]}}\n{}"},
	} {
		if _, _, err := parseNetwork("p", strings.Replace(policy, edit[0], edit[1], 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	_, file, _ := parseNetwork("p", policy)
	for message, want := range map[string]string{
		`egress rule 2: "a.test" is wrong`:       "p line 6: ",
		"egress rule 2: it is wrong":             "p line 5: ",
		"egress.rules[1].action: expected allow": "p line 5: ",
		"the headers for a.test need a secret":   "p line 2: ",
		"something else":                         "",
	} {
		if got := file.explain(&v1.Error{Code: v1.CodeInvalid, Message: message}).Error(); got != want+message {
			t.Errorf("got %s, want it after %q", got, want)
		}
	}
}

func TestEveryUnknownSubcommandFails(t *testing.T) {
	root := New()
	var visit func(cmd *cobra.Command, path []string)
	visit = func(cmd *cobra.Command, path []string) {
		if err := checkCommand(root, path); err != nil {
			t.Errorf("%v: %v", path, err)
		}
		for _, child := range cmd.Commands() {
			visit(child, append(path, child.Name()))
		}
		if cmd.HasSubCommands() && checkCommand(root, append(path, "--url", "a", "frobnicate")) == nil {
			t.Errorf("%v takes an unknown subcommand", path)
		}
	}
	visit(root, nil)
}
