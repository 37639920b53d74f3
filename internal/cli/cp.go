package cli

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/client"
)

func copyCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:   "cp SOURCE... TARGET",
		Short: "Copy files and directories into or out of a sandbox",
		Long: `Copy files and directories into or out of a sandbox, as cp -R would.

SANDBOX:PATH is in a sandbox, where a relative path starts at the user's home.
A source that ends in /. stands for what it holds. A lone - is standard input or output.`,
		Example: `  brig cp ./project work:
  brig cp work:project/dist ./out
  brig cp work:/etc/os-release -`,
		Args: cobra.MinimumNArgs(2),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			sources, target := args[:len(args)-1], parseLocation(args[len(args)-1])
			if len(sources) > 1 && target != standardStream {
				target.path = strings.TrimSuffix(target.path, "/") + "/"
			}
			for _, source := range sources {
				if err := copyOne(cmd, c, user, parseLocation(source), target); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "the user in the sandbox (default the template's)")
	return cmd
}

// location is a path in a sandbox or, with no sandbox, on this machine.
type location struct{ sandbox, path string }

var standardStream = location{path: "-"}

func parseLocation(text string) location {
	sandbox, path, found := strings.Cut(text, ":")
	if !found || sandbox == "" || strings.ContainsAny(sandbox, `/\`) || filepath.VolumeName(text) != "" {
		return location{path: text}
	}
	return location{sandbox, cmp.Or(path, "~")}
}

func copyOne(cmd *cobra.Command, c *client.Client, user string, source, target location) error {
	ctx, files := cmd.Context(), c.Files(source.sandbox+target.sandbox).As(user)
	switch {
	case (source.sandbox == "") == (target.sandbox == ""):
		return errors.New("either the source or the target must be SANDBOX:PATH, and the other a local path")
	case source == standardStream:
		// The wrapper makes it a plain stream, whatever standard input is.
		_, err := files.Write(ctx, target.path, struct{ io.Reader }{cmd.InOrStdin()}, 0)
		return err
	case target == standardStream:
		file, err := files.Open(ctx, source.path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(cmd.OutOrStdout(), file)
		return err
	case source.sandbox == "":
		return files.Upload(ctx, source.path, target.path)
	default:
		return files.Download(ctx, source.path, target.path)
	}
}
