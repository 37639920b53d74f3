package main

import (
	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/server"
)

func moveCommand() *cobra.Command {
	var config server.MoveConfig
	cmd := &cobra.Command{
		Use:   "move",
		Short: "Copy all that a single host stores into a new cluster",
		Long: "Copy the catalog, templates, snapshots and volumes to the database and the bucket of a cluster that has not been started.\n" +
			"Run `brig drain` and stop the server first. The data directory stays as it is. After a failure, run it again.",
		Example: "  sudo -E brig move --catalog postgres://brig:PASSWORD@db/brig --to-store 's3://brig/cluster?region=eu-west-1'",
		Args:    cobra.NoArgs,
		PreRunE: loadSettings(&config.Config),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return server.Move(cmd.Context(), &config, cmd.ErrOrStderr(), cmd.OutOrStdout())
		},
	}
	config.Bind(cmd.Flags())
	return cmd
}
