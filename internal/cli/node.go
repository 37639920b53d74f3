package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func nodesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "nodes", Short: "List the hosts that run sandboxes", Args: cobra.NoArgs,
		Example: "  brig nodes --json",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			nodes, err := c.Nodes(cmd.Context())
			if err != nil {
				return err
			}
			return Print(cmd, nodes, func(w io.Writer) { printNodes(w, nodes...) })
		}),
	}
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain [NODE]", Short: "Suspend every sandbox of a host, and close it to new ones", Args: cobra.MaximumNArgs(1),
		Long: "Suspend every sandbox of a host, as before a reboot. They run again after --undo, or when the server next starts.\n" +
			"In a cluster they run again at once on other nodes, and the node's volumes go to the snapshot store.",
		Example: "  brig drain && sudo reboot\n  brig drain --undo",
	}
	undo := cmd.Flags().Bool("undo", false, "open the host again, and resume what the drain suspended")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) == 0 {
			nodes, err := c.Nodes(cmd.Context())
			if err != nil {
				return err
			}
			if len(nodes) != 1 {
				return errors.New("name the node to drain: `brig nodes` lists them")
			}
			args = []string{nodes[0].ID}
		}
		set := c.DrainNode
		if *undo {
			set = c.UndrainNode
		}
		node, err := set(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return Print(cmd, node, func(w io.Writer) { printNodes(w, *node) })
	})
	return cmd
}

func printNodes(w io.Writer, nodes ...v1.Node) {
	Row(w, "NODE", "RUNTIME", "SANDBOXES", "WARM", "QUEUED", "PROMISED", "MEMORY", "DRAINING", "AWAY")
	for _, node := range nodes {
		warm := 0
		for _, pool := range node.Pools {
			warm += pool.Ready
		}
		Row(w, node.ID, node.Runtime, node.Sandboxes, warm, node.Queued,
			units.Size(node.ReservedMiB)<<20, units.Size(node.MemoryMiB)<<20, node.Draining, node.Away)
	}
	for _, node := range nodes {
		for _, pool := range node.Pools {
			if pool.Waiting != "" {
				fmt.Fprintf(w, "The pool of %.19s with %d MiB on %s has %d of %d: %s\n",
					pool.Image, pool.MemoryMiB, node.ID, pool.Ready, pool.Target, pool.Waiting)
			}
		}
	}
}
