package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

const defaultTag = "default"

func templateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "template",
		Aliases: []string{"templates"},
		Short:   "Build and manage the templates that sandboxes start from",
		Example: "  brig template build app .\n  brig create --template app",
	}
	cmd.AddCommand(
		templateBuildCommand(), templateUpdateCommand(), templateListCommand(), templateRemoveCommand(), templateTagCommand(), templatePoolCommand(),
		templateBuildsCommand(), templateLogsCommand(), templateCancelCommand(), templatePruneCommand(),
	)
	return cmd
}

// shortDigest is enough of a digest to tell images apart by eye.
func shortDigest(digest string) string {
	return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:"))
}

func templateListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List templates, their tags, and the size of their own and their shared layers",
		Example: "  brig template ls",
		Args:    cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			templates, err := client.Collect(c.Templates(cmd.Context()))
			if err != nil {
				return err
			}
			return Print(cmd, templates, func(w io.Writer) {
				Row(w, "NAME", "TAG", "DIGEST", "UPDATED", "OWN", "SHARED")
				for _, t := range templates {
					if len(t.Tags) == 0 {
						Row(w, t.Name, "", "", "", "", "")
					}
					// The sizes are of all its tags together.
					own, shared := humanize.IBytes(uint64(t.OwnBytes)), humanize.IBytes(uint64(t.SharedBytes))
					for _, tag := range t.Tags {
						Row(w, t.Name, tag.Name, shortDigest(tag.Digest), ago(tag.CreatedAt), own, shared)
						own, shared = "", ""
					}
				}
			})
		}),
	}
}

func templateRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm TEMPLATE[:TAG]...",
		Short:   "Delete templates, or only tags. Their sandboxes go on working",
		Example: "  brig template rm app:old\n  brig template rm app",
		Args:    cobra.MinimumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			for _, ref := range args {
				if name, tag, tagged := strings.Cut(ref, ":"); tagged {
					err = errors.Join(err, c.UntagTemplate(cmd.Context(), name, tag))
				} else {
					err = errors.Join(err, c.DeleteTemplate(cmd.Context(), name))
				}
			}
			return err
		}),
	}
}

func templateTagCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "tag TEMPLATE[:TAG|:BUILD|@DIGEST] NEW_TAG",
		Short:   "Make or move a tag",
		Example: "  brig template tag app stable\n  brig template tag app:v1 default",
		Args:    cobra.ExactArgs(2),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			name, source := args[0], defaultTag
			if at := strings.IndexAny(name, ":@"); at >= 0 {
				name, source = name[:at], name[at+1:]
			}
			t, err := c.TagTemplate(cmd.Context(), name, strings.TrimPrefix(args[1], name+":"), source)
			if err != nil {
				return err
			}
			return Print(cmd, t, func(io.Writer) {})
		}),
	}
}

func templatePoolCommand() *cobra.Command {
	var pool v1.WarmPool
	var remove bool
	cmd := &cobra.Command{
		Use:   "pool TEMPLATE[:TAG]",
		Short: "Show a template's warm pools, or set that of one tag and size",
		Long:  "Show a template's warm pools, or set that of one tag and size. Between --min and --max, the number of sandboxes kept ready follows demand.",
		Example: `  brig template pool app --min 2 --max 20
  brig template pool app:v2 --memory 4G --max 5
  brig template pool app --reset`,
		Args: cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			name, tag, _ := strings.Cut(args[0], ":")
			pool.Tag = strings.ToLower(cmp.Or(tag, defaultTag))
			t, err := c.Template(cmd.Context(), name)
			if err != nil {
				return err
			}
			if set := cmd.Flags().Changed("min") || cmd.Flags().Changed("max"); set || remove {
				pools := slices.DeleteFunc(t.Pools, func(p v1.WarmPool) bool { return p.Tag == pool.Tag && p.Size == pool.Size })
				if !cmd.Flags().Changed("max") {
					pool.Max = pool.Min
				}
				if set {
					pools = append(pools, pool)
				}
				if t, err = c.SetPools(cmd.Context(), name, pools); err != nil {
					return err
				}
			}
			return Print(cmd, t.Pools, func(w io.Writer) {
				Row(w, "TAG", "CPUS", "MEMORY", "DISK", "MIN", "MAX")
				for _, p := range t.Pools {
					Row(w, p.Tag, unlessZero(p.CPUs, p.CPUs), unlessZero(p.MemoryMiB, formatMiB(p.MemoryMiB)), unlessZero(p.DiskMiB, formatMiB(p.DiskMiB)), p.Min, p.Max)
				}
			})
		}),
	}
	cmd.Flags().IntVar(&pool.Min, "min", 0, "how many sandboxes to keep ready at all times")
	cmd.Flags().IntVar(&pool.Max, "max", 0, "how many to keep ready at most (default --min)")
	cmd.Flags().BoolVar(&remove, "reset", false, "leave this pool to the server again")
	cmd.MarkFlagsMutuallyExclusive("reset", "min")
	cmd.MarkFlagsMutuallyExclusive("reset", "max")
	sizeFlags(cmd, &pool.Size)
	return cmd
}

func unlessZero(n int, cell any) any {
	if n == 0 {
		return ""
	}
	return cell
}

func templateBuildsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "builds TEMPLATE",
		Short:   "List a template's builds",
		Example: "  brig template builds app",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			builds, err := client.Collect(c.Builds(cmd.Context(), args[0]))
			if err != nil {
				return err
			}
			return Print(cmd, builds, func(w io.Writer) {
				Row(w, "BUILD", "STATUS", "TAGS", "DIGEST", "STARTED")
				for _, b := range builds {
					Row(w, b.ID, b.Status, strings.Join(b.Tags, ","), shortDigest(b.Digest), ago(b.CreatedAt))
				}
			})
		}),
	}
}

func templateLogsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "logs BUILD",
		Short:   "Print a build's log until it is done, and fail if the build did",
		Example: `  brig template logs "$(brig template build app . --detach)"`,
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := c.WaitBuild(cmd.Context(), args[0], func(line v1.BuildLogLine) {
				_ = Print(cmd, line, func(w io.Writer) { printLogLine(w, line) })
			})
			return err
		}),
	}
}

func printLogLine(w io.Writer, line v1.BuildLogLine) {
	fmt.Fprintln(w, printable(strings.ReplaceAll(colorCodes.ReplaceAllString(line.Message, ""), "\t", "    ")))
}

func templateCancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "cancel BUILD",
		Short:   "End a build",
		Example: "  brig template cancel 0b0c5c1e-8a55-4d0e-9d55-6b1f5a1c2d3e",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			b, err := c.CancelBuild(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return Print(cmd, b, func(w io.Writer) { Row(w, b.Status) })
		}),
	}
}

func templatePruneCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "prune",
		Short:   "Empty the build cache, and delete the layers that nothing needs",
		Example: "  brig template prune",
		Args:    cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			result, err := c.PruneTemplates(cmd.Context())
			if err != nil {
				return err
			}
			return Print(cmd, result, func(w io.Writer) { fmt.Fprintln(w, "Freed", units.Size(result.FreedBytes)) })
		}),
	}
}
