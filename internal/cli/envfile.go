package cli

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

var (
	assignment = regexp.MustCompile(`^[ \t]*(?:export[ \t]+)?([^\s=#]+)[ \t]*(?:(=)[ \t]*|(?:\n|$))`)
	blankLine  = regexp.MustCompile(`^[ \t]*(?:#.*)?(?:\n|$)`)
	// A value in quotes may span lines, and only a comment may follow it.
	quotedValue = regexp.MustCompile(`^(?:"((?:[^"\\]|\\(?s:.))*)"|'([^']*)')[ \t]*(?:#.*)?(?:\n|$)`)
	escapes     = strings.NewReplacer(`\n`, "\n", `\t`, "\t", `\"`, `"`, `\\`, `\`, `\$`, `$`)
)

func readEnvFile(cmd *cobra.Command, path string) (map[string]string, error) {
	text, err := readInput(cmd, path)
	if err != nil {
		return nil, err
	}
	return parseEnvFile(text)
}

// parseEnvFile expands no variables, so that a password keeps its dollars. Its errors quote nothing of the file.
func parseEnvFile(whole string) (map[string]string, error) {
	whole = strings.ReplaceAll(whole, "\r\n", "\n")
	env := map[string]string{}
	for text := whole; text != ""; {
		if blank := blankLine.FindString(text); blank != "" {
			text = text[len(blank):]
			continue
		}
		start := len(whole) - len(text)
		fail := func(problem string) error {
			return fmt.Errorf("line %d %s", 1+strings.Count(whole[:start], "\n"), problem)
		}
		match := assignment.FindStringSubmatch(text)
		if match == nil {
			return nil, fail("is not NAME=VALUE")
		}
		name := match[1]
		text = text[len(match[0]):]
		switch quoted := quotedValue.FindStringSubmatch(text); {
		case match[2] == "":
			if value, set := os.LookupEnv(name); set {
				env[name] = value
			}
		case quoted != nil:
			env[name], text = escapes.Replace(quoted[1])+quoted[2], text[len(quoted[0]):]
		case strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'"):
			return nil, fail("has a quote that does not end its value")
		default:
			var value string
			value, text, _ = strings.Cut(text, "\n")
			value, _, _ = strings.Cut(match[0][strings.Index(match[0], "=")+1:]+value, " #")
			env[name] = strings.TrimSpace(value)
		}
		if !utf8.ValidString(name + env[name]) {
			return nil, fail("is not UTF-8")
		}
	}
	return env, nil
}
