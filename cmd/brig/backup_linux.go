package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/server"
)

func backupCommand() *cobra.Command {
	return withBackupFile(server.Backup, &cobra.Command{
		Use:   "backup FILE",
		Short: "Write all that the server stores to a file",
		Long: "Write the catalog, templates, snapshots, volumes, secrets and keys to a file. The server may be running.\n" +
			"A running sandbox is in it as of its newest snapshot: `brig drain` first to have them all as they are.",
		Example: "  sudo brig backup /backups/brig-$(date +%F).tar.zst",
	})
}

func restoreCommand() *cobra.Command {
	return withBackupFile(server.Restore, &cobra.Command{
		Use:     "restore FILE",
		Short:   "Make a new data directory from a backup",
		Long:    "Make a new data directory from a backup. It holds programs that the server runs, so restore only your own.",
		Example: "  sudo brig restore /backups/brig-2026-12-01.tar.zst && sudo brig serve",
	})
}

func withBackupFile(run func(context.Context, *server.Config, string) error, cmd *cobra.Command) *cobra.Command {
	var config server.Config
	config.BindData(cmd.Flags())
	cmd.Args = cobra.ExactArgs(1)
	cmd.PreRunE = loadSettings(&config)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), &config, args[0]) }
	return cmd
}
