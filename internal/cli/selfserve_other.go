//go:build !linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/client"
)

// connectOrServe returns a client of the server, which only Linux can start.
func connectOrServe(cmd *cobra.Command) (c *client.Client, leave func(), err error) {
	c, err = Client(cmd)
	return c, func() {}, err
}

func platformCommands() []*cobra.Command { return nil }
