package main

import "github.com/spf13/cobra"

// hostCommands returns the commands that need a Linux host.
func hostCommands() []*cobra.Command {
	return []*cobra.Command{serveCommand(), setupCommand(), shutdownCommand(), doctorCommand(), backupCommand(), restoreCommand(), moveCommand(), purgeCommand()}
}
