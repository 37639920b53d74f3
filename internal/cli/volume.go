package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func volumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volume",
		Short: "Manage volumes: storage that outlives sandboxes",
		Example: `  brig volume create data --quota 50G
  brig volume put data ./dataset /dataset
  brig run --volume data:/mnt/data:ro -- ls /mnt/data/dataset`,
	}
	cmd.AddCommand(volumeCreateCommand(), volumeResizeCommand(), volumePutCommand(), volumeSnapshotCommand(),
		&cobra.Command{
			Use: "ls [VOLUME [PATH]]", Short: "List volumes, or a directory of one", Args: cobra.MaximumNArgs(2),
			Example: "  brig volume ls data results",
			RunE:    withClient(listVolumes),
		},
		&cobra.Command{
			Use: "cat VOLUME PATH", Short: "Print a file of a volume", Args: cobra.ExactArgs(2),
			Example: "  brig volume cat data results/score.txt",
			RunE:    withClient(printVolumeFile),
		},
		&cobra.Command{
			Use: "unlink VOLUME PATH", Short: "Remove a file, or a directory and all in it, from a volume", Args: cobra.ExactArgs(2),
			Example: "  brig volume unlink data results",
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return c.VolumeFiles(args[0]).Remove(cmd.Context(), args[1])
			}),
		},
		&cobra.Command{
			Use: "rm VOLUME", Short: "Delete a volume and all its files", Args: cobra.ExactArgs(1),
			Example: "  brig volume rm data",
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return c.DeleteVolume(cmd.Context(), args[0])
			}),
		},
	)
	return cmd
}

func volumeCreateCommand() *cobra.Command {
	var quota units.Size
	var snapshot string
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a volume, and print its id", Args: cobra.ExactArgs(1),
		Example: "  brig volume create data --quota 50G",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			volume, err := c.CreateVolume(cmd.Context(), v1.CreateVolumeRequest{Name: args[0], QuotaMiB: int64(quota.MiB()), Snapshot: snapshot})
			if err != nil {
				return err
			}
			return Print(cmd, volume, func(w io.Writer) { Row(w, volume.ID) })
		}),
	}
	cmd.Flags().Var(&quota, "quota", "the most that it may hold, such as 50G (default 10G)")
	cmd.Flags().StringVar(&snapshot, "snapshot", "", "give it the files of the volume snapshot with this `id`")
	return cmd
}

func volumeResizeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resize VOLUME SIZE", Short: "Change a volume's quota", Args: cobra.ExactArgs(2),
		Example: "  brig volume resize data 100G",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			quota, err := units.ParseSize(args[1])
			if err != nil {
				return err
			}
			if quota == 0 {
				return errors.New("a volume's quota can't be zero")
			}
			volume, err := c.UpdateVolume(cmd.Context(), args[0], v1.UpdateVolumeRequest{QuotaMiB: int64(quota.MiB())})
			if err != nil {
				return err
			}
			return Print(cmd, volume, func(w io.Writer) { volumeRows(w, *volume) })
		}),
	}
}

func volumeRows(w io.Writer, volumes ...v1.Volume) {
	Row(w, "NAME", "ID", "USED", "QUOTA", "CREATED")
	for _, v := range volumes {
		Row(w, v.Name, v.ID, units.Size(v.UsedBytes), units.Size(v.QuotaMiB)*units.MiB, ago(v.CreatedAt))
	}
	for _, v := range volumes {
		if v.Rewind != nil {
			fmt.Fprintf(w, "%s lost its node %s, and went back to its snapshot of %s\n", v.Name, ago(v.Rewind.At), formatTime(v.Rewind.To))
		}
	}
}

func listVolumes(cmd *cobra.Command, c *client.Client, args []string) error {
	if len(args) == 0 {
		volumes, err := client.Collect(c.Volumes(cmd.Context()))
		if err != nil {
			return err
		}
		return Print(cmd, volumes, func(w io.Writer) { volumeRows(w, volumes...) })
	}
	files, err := c.VolumeFiles(args[0]).List(cmd.Context(), "/"+strings.Join(args[1:], ""), 1)
	if err != nil {
		return err
	}
	return Print(cmd, files, func(w io.Writer) {
		Row(w, "NAME", "TYPE", "MODE", "SIZE", "MODIFIED")
		for _, file := range files {
			Row(w, file.Name, file.Type, file.Mode, units.Size(file.Size), ago(file.ModifiedAt))
		}
	})
}

func printVolumeFile(cmd *cobra.Command, c *client.Client, args []string) error {
	file, err := c.VolumeFiles(args[0]).OpenRange(cmd.Context(), args[1], 0, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(cmd.OutOrStdout(), file)
	return err
}

func volumePutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "put VOLUME SOURCE PATH", Short: "Copy a file, a directory or - (standard input) to PATH in a volume", Args: cobra.ExactArgs(3),
		Example: "  brig volume put data ./corpus corpus",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			ctx, files, target := cmd.Context(), c.VolumeFiles(args[0]), args[2]
			if args[1] == "-" {
				_, err := files.Write(ctx, target, struct{ io.Reader }{cmd.InOrStdin()}, 0)
				return err
			}
			source, err := filepath.EvalSymlinks(args[1])
			if err != nil {
				return err
			}
			return filepath.Walk(source, func(local string, info fs.FileInfo, err error) error {
				if err != nil {
					return err
				}
				below, _ := filepath.Rel(source, local) // Walk gives only paths under source.
				remote := path.Join(target, filepath.ToSlash(below))
				if info.IsDir() {
					_, err := files.Mkdir(ctx, remote)
					return err
				}
				if !info.Mode().IsRegular() {
					return fmt.Errorf("%s is neither a file nor a directory: to keep it, use `brig cp` into a sandbox that mounts the volume", local)
				}
				file, err := os.Open(local)
				if err != nil {
					return err
				}
				defer file.Close()
				_, err = files.Write(ctx, remote, file, info.Mode())
				return err
			})
		}),
	}
}

// volumeFlag adds --volume, which may be repeated.
func volumeFlag(cmd *cobra.Command, mounts *[]v1.VolumeMount) {
	cmd.Flags().FuncP("volume", "v", "mount a volume: `NAME:PATH`, or NAME:PATH:ro for read-only", func(text string) error {
		text, readOnly := strings.CutSuffix(strings.TrimSuffix(text, ":rw"), ":ro")
		name, dir, found := strings.Cut(text, ":")
		if !found {
			return errors.New("write it as NAME:PATH, such as data:/mnt/data")
		}
		*mounts = append(*mounts, v1.VolumeMount{Volume: name, Path: dir, ReadOnly: readOnly})
		return nil
	})
}
