package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const defaultDataDir = "/var/lib/brig"

// Client returns a client of the server that cmd's flags and the environment name.
func Client(cmd *cobra.Command) (*client.Client, error) {
	key, err := findKey()
	if err != nil {
		return nil, err
	}
	if p := progressOf(cmd); p != nil {
		return client.New(serverURL(cmd), key, client.WithTraffic(p.count))
	}
	return client.New(serverURL(cmd), key)
}

// withClient makes a RunE of a function that needs a client.
func withClient(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := Client(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd, c, args)
	}
}

func serverURL(cmd *cobra.Command) string {
	flag, _ := cmd.Flags().GetString("url")
	return cmp.Or(flag, os.Getenv("BRIG_URL"), client.DefaultURL)
}

func dataDir() string { return cmp.Or(os.Getenv("BRIG_DATA_DIR"), defaultDataDir) }

// findKey returns BRIG_API_KEY, or else the key that a server on this host made.
func findKey() (string, error) {
	if key := strings.TrimSpace(os.Getenv("BRIG_API_KEY")); key != "" {
		return key, nil
	}
	key, err := os.ReadFile(filepath.Join(dataDir(), "admin.key"))
	if err == nil {
		return strings.TrimSpace(strings.TrimPrefix(string(key), "\ufeff")), nil
	}
	hint := "Set BRIG_API_KEY. On the server's host, `sudo brig env` prints it once `sudo brig serve` has run."
	if os.IsPermission(err) {
		hint = `Run: eval "$(sudo brig env)"`
	}
	return "", &v1.Error{Code: v1.CodeUnauthenticated, Message: "no API key: BRIG_API_KEY is not set, and " + err.Error(), Hint: hint}
}
