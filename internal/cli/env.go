package cli

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/client"
)

// dialect is how a shell sets and removes variables.
type dialect struct {
	set, unset string
	// escape makes a value safe between single quotes.
	escape *strings.Replacer
}

var dialects = map[string]dialect{
	"sh":   {"export %s='%s'\n", "unset %s\n", strings.NewReplacer(`'`, `'\''`)},
	"fish": {"set -gx %s '%s';\n", "set -e %s;\n", strings.NewReplacer(`\`, `\\`, `'`, `\'`)},
	// PowerShell also ends a string at each of the curly single quotes.
	"powershell": {"$env:%s = '%s'\n", "$env:%s = $null\n", strings.NewReplacer(`'`, `''`, "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛")},
}

func dialectOf(shell string) (dialect, bool) {
	name := strings.ToLower(shell)
	switch name {
	case "bash", "zsh":
		name = "sh"
	case "pwsh":
		name = "powershell"
	}
	syntax, ok := dialects[name]
	return syntax, ok
}

func envCommand() *cobra.Command {
	var shell string
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that point brig's and E2B's clients at the server",
		Example: `  eval "$(sudo brig env)"
  brig env --shell fish | source`,
		Args: cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			syntax, ok := dialectOf(shell)
			if !ok {
				return fmt.Errorf("--shell is sh, fish or powershell, not %q", shell)
			}
			variables, err := clientVariables(c.URL())
			if err != nil {
				return err
			}
			return Print(cmd, variables, func(io.Writer) {
				for _, name := range slices.Sorted(maps.Keys(variables)) {
					fmt.Fprintf(cmd.OutOrStdout(), syntax.set, name, syntax.escape.Replace(variables[name]))
				}
				// With it, E2B's clients skip the server and look for one sandbox on localhost.
				fmt.Fprintf(cmd.OutOrStdout(), syntax.unset, "E2B_DEBUG")
			})
		}),
	}
	cmd.Flags().StringVar(&shell, "shell", "sh", "the syntax: sh, fish or powershell")
	completeFlag(cmd, "shell", slices.Sorted(maps.Keys(dialects))...)
	return cmd
}

func clientVariables(serverURL string) (map[string]string, error) {
	key, err := findKey()
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(serverURL)
	if err != nil {
		return nil, err
	}
	// E2B's clients put a sandbox's name in front of the domain, which only a name allows.
	domain := address.Host
	if isLoopback(address) {
		domain = strings.TrimSuffix("localhost:"+address.Port(), ":")
	}
	return map[string]string{
		"BRIG_URL": serverURL, "BRIG_API_KEY": key,
		"E2B_API_URL": serverURL, "E2B_SANDBOX_URL": serverURL, "E2B_VOLUME_API_URL": serverURL,
		"E2B_DOMAIN": domain, "E2B_API_KEY": key,
	}, nil
}

func isLoopback(address *url.URL) bool {
	return address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
}
