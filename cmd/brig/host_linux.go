package main

import (
	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/cli"
)

// hostCommands returns the commands that need a Linux host.
func hostCommands() []*cobra.Command {
	return []*cobra.Command{cli.Lasting(serveCommand()), setupCommand(), shutdownCommand(), doctorCommand(), backupCommand(), restoreCommand(), moveCommand(), purgeCommand()}
}
