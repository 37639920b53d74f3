package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func volumeSnapshotCommand() *cobra.Command {
	return group(&cobra.Command{
		Use: "snapshot", Aliases: []string{"snapshots"}, Short: "Take, list and delete snapshots of volumes",
		Example: `  brig volume create restored --snapshot "$(brig volume snapshot create data)"`,
	}, &cobra.Command{
		Use: "create VOLUME", Short: "Snapshot a volume's files, and print the snapshot's id", Args: cobra.ExactArgs(1),
		Example: "  brig volume snapshot create data",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			snapshot, err := c.SnapshotVolume(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return Print(cmd, snapshot, func(w io.Writer) { Row(w, snapshot.ID) })
		}),
	}, &cobra.Command{
		Use: "ls VOLUME", Aliases: []string{"list"}, Short: "List a volume's snapshots, newest first", Args: cobra.ExactArgs(1),
		Example: "  brig volume snapshot ls data",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			snapshots, err := c.VolumeSnapshots(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return Print(cmd, snapshots, func(w io.Writer) {
				Row(w, "ID", "KIND", "TAKEN", "SIZE")
				for _, s := range snapshots {
					Row(w, s.ID, s.Kind, formatTime(s.CreatedAt), units.Size(s.UsedBytes))
				}
			})
		}),
	}, &cobra.Command{
		Use: "rm SNAPSHOT...", Short: "Delete snapshots of volumes", Args: cobra.MinimumNArgs(1),
		Example: "  brig volume snapshot rm vsk3fq7xw2mzpd5hn4ctyb",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return deleteEach(cmd, args, c.DeleteVolumeSnapshot)
		}),
	})
}
