package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

func secretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Manage secrets: credentials that a sandbox uses and never sees",
		Example: `  brig secret set deploy --from-env DEPLOY_TOKEN --host api.example.com
  brig run --inject-bearer api.example.com=deploy -- curl https://api.example.com/me`,
	}
	cmd.AddCommand(secretSetCommand(),
		&cobra.Command{
			Use: "ls", Short: "List secrets, without their values", Example: "  brig secret ls", Args: cobra.NoArgs,
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
				secrets, err := client.Collect(c.Secrets(cmd.Context()))
				if err != nil {
					return err
				}
				return Print(cmd, secrets, func(w io.Writer) {
					Row(w, "NAME", "VERSION", "HOSTS", "UPDATED")
					for _, s := range secrets {
						Row(w, s.Name, s.Version, strings.Join(s.Hosts, ","), ago(s.UpdatedAt))
					}
				})
			}),
		},
		&cobra.Command{
			Use: "rm NAME", Short: "Delete a secret", Example: "  brig secret rm deploy", Args: cobra.ExactArgs(1),
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return c.DeleteSecret(cmd.Context(), args[0])
			}),
		},
	)
	return cmd
}

func secretSetCommand() *cobra.Command {
	var change v1.UpdateSecretRequest
	var variable, file string
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Store a secret, or rotate it",
		Long: "Store a secret, or rotate it. The value is read from standard input, and never from an argument, which others could see. " +
			"Space around it is dropped. Running sandboxes use it from their next request on.",
		Example: `  brig secret set deploy --host api.example.com < token.txt
  brig secret set deploy --from-env DEPLOY_TOKEN`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give the secret's name alone; its value comes from standard input, --from-env or --from-file")
			}
			return nil
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			value, err := readSecret(cmd, variable, file)
			if err != nil {
				return err
			}
			change.Value = new(strings.TrimSpace(value))
			if slices.Equal(change.Hosts, []string{"*"}) {
				change.Hosts = []string{}
			}
			secret, err := c.UpdateSecret(cmd.Context(), args[0], change)
			if v1.CodeOf(err) == v1.CodeSecretNotFound {
				secret, err = c.CreateSecret(cmd.Context(), v1.CreateSecretRequest{Name: args[0], Value: *change.Value, Hosts: change.Hosts, Labels: change.Labels})
			}
			if err != nil {
				return err
			}
			return Print(cmd, secret, func(w io.Writer) { Row(w, fmt.Sprintf("%s is at version %d", secret.Name, secret.Version)) })
		}),
	}
	cmd.Flags().StringVar(&variable, "from-env", "", "take the value from this environment variable")
	cmd.Flags().StringVar(&file, "from-file", "-", "take the value from this file")
	cmd.MarkFlagsMutuallyExclusive("from-env", "from-file")
	cmd.Flags().StringSliceVar(&change.Hosts, "host", nil, "the only names or *.names that a policy can send it to; '*' lifts the limit")
	labelFlag(cmd, &change.Labels, "set a label")
	return cmd
}

func readSecret(cmd *cobra.Command, variable, file string) (string, error) {
	if variable != "" {
		value, set := os.LookupEnv(variable)
		if !set {
			return "", errors.New("the variable that --from-env names is not set: give its name, without a $")
		}
		return value, nil
	}
	if input := os.Stdin; file == "-" && term.IsTerminal(int(input.Fd())) {
		fmt.Fprint(cmd.ErrOrStderr(), "Value: ")
		defer fmt.Fprintln(cmd.ErrOrStderr())
		value, err := term.ReadPassword(int(input.Fd()))
		return string(value), err
	}
	return readInput(cmd, file)
}
