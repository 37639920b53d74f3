package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "key", Short: "Create, list and revoke API keys",
		Example: "  brig key create --name ci --scope sandboxes --expires-in 90d",
	}
	cmd.AddCommand(keyCreateCommand(), keyListCommand(), &cobra.Command{
		Use: "revoke ID", Short: "Revoke a key, and end the requests that it has open", Args: cobra.ExactArgs(1),
		Example: "  brig key revoke key_4q7zk2m5xw3nbr6tyd2a",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.RevokeKey(cmd.Context(), args[0])
		}),
	})
	return cmd
}

func keyCreateCommand() *cobra.Command {
	var (
		request   v1.CreateKeyRequest
		expiresIn units.Duration
	)
	cmd := &cobra.Command{
		Use: "create", Short: "Create a key, and print it: the only time that it is shown", Args: cobra.NoArgs,
		Example: "  brig key create --team research --name ci --scope sandboxes --expires-in 90d",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			request.ExpiresIn = v1.SecondsOf(time.Duration(expiresIn))
			key, err := c.CreateKey(cmd.Context(), request)
			if err != nil {
				return err
			}
			return Print(cmd, key, func(w io.Writer) {
				fmt.Fprintf(cmd.ErrOrStderr(), "Made %s for team %s.\n", key.ID, key.Team)
				Row(w, key.Secret)
			})
		}),
	}
	cmd.Flags().StringVar(&request.Team, "team", "", "the key's team (default your own)")
	cmd.Flags().StringVar(&request.Name, "name", "", "a name to know it by")
	cmd.Flags().StringSliceVar(&request.Scopes, "scope", nil, "sandboxes, templates, volumes, secrets or team (default all that you have)")
	cmd.Flags().BoolVar(&request.Admin, "admin", false, "let it manage the installation")
	cmd.Flags().Var(&expiresIn, "expires-in", "how long it lasts, such as 90d (default as long as yours)")
	return cmd
}

func keyListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List a team's keys", Args: cobra.NoArgs, Example: "  brig key ls --team research"}
	team := cmd.Flags().String("team", "", "the team (default your own)")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		keys, err := client.Collect(c.Keys(cmd.Context(), *team))
		if err != nil {
			return err
		}
		return Print(cmd, keys, func(w io.Writer) {
			Row(w, "ID", "NAME", "SCOPES", "CREATED", "EXPIRES")
			for _, key := range keys {
				scopes := cmp.Or(strings.Join(key.Scopes, ","), "all")
				if key.Admin {
					scopes = "admin"
				}
				Row(w, key.ID, key.Name, scopes, ago(key.CreatedAt), ago(key.ExpiresAt))
			}
		})
	})
	return cmd
}
