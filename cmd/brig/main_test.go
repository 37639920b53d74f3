package main

import (
	"testing"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/cli"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Example == "" && !cmd.Hidden {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		// The help of each shell's completion is itself an example.
		if cmd.Name() != "completion" {
			for _, child := range cmd.Commands() {
				check(child)
			}
		}
	}
	check(cli.New(hostCommands()...))
}
