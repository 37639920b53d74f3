package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

func watchCommand() *cobra.Command {
	return &cobra.Command{
		Use: "watch", Short: "Print the events of all sandboxes as they happen", Args: cobra.NoArgs,
		Example: "  brig watch --json | jq 'select(.platform_fault)'",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			for event, err := range c.FollowEvents(cmd.Context(), client.FromNow) {
				switch {
				case cmd.Context().Err() != nil:
					return nil
				case err != nil:
					return err
				case JSON(cmd):
					if err := json.NewEncoder(cmd.OutOrStdout()).Encode(event); err != nil {
						return err
					}
				default:
					Row(cmd.OutOrStdout(), formatTime(event.At), event.SandboxID, event.Type, event.Cause, event.Detail)
				}
			}
			return nil
		}),
	}
}

func webhookCommand() *cobra.Command {
	var types []string
	create := &cobra.Command{
		Use: "create URL", Short: "Send events to a URL, and print the secret that signs them", Args: cobra.ExactArgs(1),
		Example: "  brig webhook create https://example.com/brig --type ended,rewound",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			hook, err := c.CreateWebhook(cmd.Context(), v1.CreateWebhookRequest{URL: args[0], Types: types})
			if err != nil {
				return err
			}
			return Print(cmd, hook, func(w io.Writer) {
				fmt.Fprintf(cmd.ErrOrStderr(), "Made %s.\n", hook.ID)
				Row(w, hook.Secret)
			})
		}),
	}
	create.Flags().StringSliceVar(&types, "type", nil, "the types of event to send (default all)")

	cmd := &cobra.Command{Use: "webhook", Short: "Send the events of sandboxes to a URL", Example: create.Example}
	cmd.AddCommand(create,
		&cobra.Command{
			Use: "ls", Short: "List webhooks, and why they fail", Args: cobra.NoArgs,
			Example: "  brig webhook ls",
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
				hooks, err := client.Collect(c.Webhooks(cmd.Context()))
				if err != nil {
					return err
				}
				return Print(cmd, hooks, func(w io.Writer) {
					Row(w, "ID", "URL", "TYPES", "FAILURES", "LAST ERROR")
					for _, hook := range hooks {
						Row(w, hook.ID, hook.URL, strings.Join(hook.Types, ","), hook.Failures, hook.LastError)
					}
				})
			}),
		},
		&cobra.Command{
			Use: "rm ID", Short: "Delete a webhook", Args: cobra.ExactArgs(1),
			Example: "  brig webhook rm hook_4q7zk2m5xw3nbr6tyd2a",
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return c.DeleteWebhook(cmd.Context(), args[0])
			}),
		},
	)
	return cmd
}
