package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/client"
)

const completionTimeout = 2 * time.Second

// completeFlag offers fixed values for a flag.
func completeFlag(cmd *cobra.Command, name string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

// completeSandbox offers sandboxes for the first argument.
func completeSandbox(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeSandboxes(cmd, args, typed)
}

// completeSandboxes offers sandboxes for every argument.
func completeSandboxes(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	c, err := Client(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var offers []cobra.Completion
	for sb, err := range c.Sandboxes(ctx, client.SandboxFilter{}) {
		if err != nil {
			break
		}
		for _, name := range []string{sb.Name, sb.ID} {
			if name != "" && strings.HasPrefix(name, typed) {
				offers = append(offers, cobra.CompletionWithDesc(name, string(sb.State)))
				break
			}
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}
