package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

func commandCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "command",
		Aliases: []string{"commands"},
		Short:   "List, attach to and kill a sandbox's commands",
		Example: "  brig command ls work",
	}, listCommandsCommand(), attachCommand(), killCommand())
}

func listCommandsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "ls SANDBOX",
		Aliases:           []string{"list"},
		Short:             "List the running commands and the recent ones",
		Example:           "  brig command ls work",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			commands, err := c.Commands(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return Print(cmd, commands, func(w io.Writer) {
				Row(w, "ID", "PID", "STARTED", "STATUS", "COMMAND")
				for _, command := range commands {
					status := "running"
					if command.Exit != nil {
						status = fmt.Sprintf("%s (%d)", command.Exit.Cause, command.Exit.ExitCode)
					}
					line := cmp.Or(command.Command, strings.Join(command.Args, " "), "(shell)")
					Row(w, command.ID, command.PID, ago(command.StartedAt), status, fmt.Sprintf("%.80s", line))
				}
			})
		}),
	}
}

func attachCommand() *cobra.Command {
	var from v1.Cursor
	cmd := &cobra.Command{
		Use:               "attach SANDBOX COMMAND",
		Short:             "Follow a command's output to its end, or return to its terminal",
		Long:              "Follow a command's output to its end, or return to its terminal. Leaving does not end the command.",
		Example:           `  brig command attach work "$(brig exec work --detach -- make test)"`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeSandbox,
		Annotations:       map[string]string{passesExitCode: ""},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			output, err := c.Attach(cmd.Context(), args[0], args[1], from)
			if err != nil {
				return err
			}
			defer output.Close()
			if output.Command.Terminal == nil || output.Command.Exit != nil {
				return printOutput(cmd, output)
			}
			output.Close()
			return attachTerminal(cmd, c, args[0], args[1], from)
		}),
	}
	cmd.Flags().TextVar(&from, "from", from, "the `cursor` or offset to begin at, or now")
	return cmd
}

func killCommand() *cobra.Command {
	var signal string
	cmd := &cobra.Command{
		Use:               "kill SANDBOX COMMAND",
		Short:             "End a command and all that it started, or send it another signal",
		Example:           "  brig command kill work cmd4k7m2q --signal TERM",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.SignalCommand(cmd.Context(), args[0], args[1], signal)
		}),
	}
	cmd.Flags().StringVarP(&signal, "signal", "s", "KILL", "the signal's name or number")
	return cmd
}
