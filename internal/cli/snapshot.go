package cli

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func snapshotCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "snapshot",
		Aliases: []string{"snapshots"},
		Short:   "List, verify and delete snapshots",
		Example: "  brig snapshot ls work",
	}, listSnapshotsCommand(), verifySnapshotsCommand(), &cobra.Command{
		Use:     "rm SNAPSHOT...",
		Short:   "Delete snapshots",
		Example: "  brig snapshot rm before-upgrade",
		Args:    cobra.MinimumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return deleteEach(cmd, args, c.DeleteSnapshot)
		}),
	})
}

func listSnapshotsCommand() *cobra.Command {
	var filter client.SnapshotFilter
	cmd := &cobra.Command{
		Use:               "ls [SANDBOX]",
		Aliases:           []string{"list"},
		Short:             "List snapshots, newest first",
		Example:           "  brig snapshot ls work --kind checkpoint",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if len(args) == 1 {
				filter.Sandbox = args[0]
			}
			snapshots, err := client.Collect(c.Snapshots(cmd.Context(), filter))
			if err != nil {
				return err
			}
			return Print(cmd, snapshots, func(w io.Writer) {
				Row(w, "ID", "NAME", "SANDBOX", "KIND", "TAKEN", "SIZE", "ADDED")
				for _, s := range snapshots {
					if s.FilesOnly {
						s.Kind += " (files only)"
					}
					if s.LocalName != "" {
						s.Name = "@" + s.LocalName
					}
					if s.Damaged {
						s.Kind += " (damaged)"
					}
					Row(w, s.ID, s.Name, s.SandboxID, s.Kind, formatTime(s.CreatedAt), units.Size(s.SizeBytes), units.Size(s.AddedBytes))
				}
			})
		}),
	}
	cmd.Flags().StringSliceVar(&filter.Kinds, "kind", nil, "only those of this kind: checkpoint, rolling, suspend or origin")
	completeFlag(cmd, "kind", "checkpoint", "rolling", "suspend", "origin")
	return cmd
}

func verifySnapshotsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "verify [SNAPSHOT...]", Short: "Read snapshots whole, and repair what has a sound copy",
		Long:    "Read snapshots whole, or all of the team's if none is named, and repair what has a sound copy. It fails if one is damaged.",
		Example: "  brig snapshot verify before-upgrade",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			results, err := verifySnapshots(cmd.Context(), c, args)
			return errors.Join(err, Print(cmd, results, func(w io.Writer) {
				Row(w, "ID", "REPAIRED CHUNKS", "LOST CHUNKS")
				for _, result := range results {
					Row(w, result.SnapshotID, result.RepairedChunks, result.LostChunks)
				}
			}))
		}),
	}
}

// verifySnapshots goes on after damage, and then fails.
func verifySnapshots(ctx context.Context, c *client.Client, refs []string) ([]v1.Verification, error) {
	results, named := []v1.Verification{}, len(refs) > 0
	if !named {
		for snapshot, err := range c.Snapshots(ctx, client.SnapshotFilter{}) {
			if err != nil {
				return results, err
			}
			refs = append(refs, snapshot.ID)
		}
	}
	var damaged []string
	for _, ref := range refs {
		result, err := c.VerifySnapshot(ctx, ref)
		if !named && v1.CodeOf(err) == v1.CodeSnapshotNotFound {
			continue
		} else if err != nil {
			return results, err
		}
		if results = append(results, *result); result.LostChunks > 0 {
			damaged = append(damaged, ref)
		}
	}
	if len(damaged) == 0 {
		return results, nil
	}
	return results, &v1.Error{
		Code: v1.CodeSnapshotDamaged, Message: "these snapshots are damaged: " + strings.Join(damaged, ", "),
		Hint: "Take new ones of the sandboxes that still run, or restore the snapshot store from a backup.",
	}
}
