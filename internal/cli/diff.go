package cli

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

func diffCommand() *cobra.Command {
	var options client.DiffOptions
	var patch bool
	var dir string
	cmd := &cobra.Command{
		Use:   "diff [SANDBOX] [PATH...]",
		Short: "List the files that changed since the template or a snapshot, or show how",
		Example: `  brig diff work
  brig diff work --from before-upgrade /etc --exclude '*.bak'
  brig diff work --patch --relative /home/user/repo | git apply
  brig diff --from before-upgrade --to after-upgrade`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch json, _ := cmd.Flags().GetBool("json"); {
			case len(args) == 0 && options.Snapshot == "":
				return errors.New("name one sandbox, or a snapshot with --to")
			case options.Snapshot != "" && slices.ContainsFunc(args, func(arg string) bool { return !strings.Contains(arg, "/") }):
				return errors.New("name one sandbox, or a snapshot with --to. Beside --to, write a path with a slash, such as ./src")
			case dir != "" && !patch:
				return errors.New("--relative needs --patch")
			case patch && json:
				return errors.New("a patch is not JSON: leave out --patch or --json")
			}
			return nil
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if options.Paths = args; options.Snapshot == "" {
				options.Sandbox, options.Paths = args[0], args[1:]
			}
			if patch {
				return printPatch(cmd, c, options, dir)
			}
			changes, err := c.Diff(cmd.Context(), options)
			if err != nil {
				return err
			}
			return Print(cmd, v1.Diff{Changes: changes}, func(w io.Writer) {
				for _, change := range changes {
					if change.Type == v1.TypeDirectory {
						change.Path += "/"
					}
					Row(w, change.Change, change.Path)
				}
			})
		}),
	}
	cmd.Flags().StringVar(&options.From, "from", "", "the snapshot to compare with (default: the template)")
	cmd.Flags().StringVar(&options.Snapshot, "to", "", "the snapshot to look at, in place of a sandbox")
	cmd.Flags().StringArrayVar(&options.Exclude, "exclude", nil, "leave out what a `pattern` matches, such as node_modules, '*.pyc' or /var/cache; may be repeated")
	cmd.Flags().BoolVar(&patch, "patch", false, "print a unified diff that git apply accepts")
	cmd.Flags().StringVar(&dir, "relative", "", "with --patch, compare only this `directory`, and write names relative to it")
	return cmd
}

func printPatch(cmd *cobra.Command, c *client.Client, options client.DiffOptions, dir string) error {
	patch, err := c.Patch(cmd.Context(), options, dir)
	if err != nil {
		return err
	}
	defer patch.Close()
	_, err = io.Copy(cmd.OutOrStdout(), patch)
	return err
}
