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
	var excluded []string
	cmd := &cobra.Command{
		Use:   "cp SOURCE... TARGET",
		Short: "Copy files and directories into, out of or between sandboxes",
		Long: `Copy files and directories into, out of or between sandboxes, as cp -R would.

SANDBOX:PATH is in a sandbox, where a relative path starts at the user's home.
A source that ends in /. stands for what it holds. A lone - is standard input or output.`,
		Example: `  brig cp ./project work: --exclude node_modules --exclude '*.pyc'
  brig cp work:project review:
  brig cp work:project/dist ./out
  brig cp work:/etc/os-release -`,
		Args: cobra.MinimumNArgs(2),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			sources, target := args[:len(args)-1], parseLocation(args[len(args)-1])
			if len(sources) > 1 && target != standardStream {
				target.path = strings.TrimSuffix(target.path, "/") + "/"
			}
			files := func(sandbox string) client.Files { return c.Files(sandbox).As(user).Excluding(excluded...) }
			for _, source := range sources {
				if err := copyOne(cmd, files, parseLocation(source), target); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "the user in the sandbox (default the template's)")
	cmd.Flags().StringArrayVar(&excluded, "exclude", nil, "leave out what matches this `PATTERN`, at any depth unless it begins with /")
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

func copyOne(cmd *cobra.Command, filesOf func(sandbox string) client.Files, source, target location) error {
	ctx, files := cmd.Context(), filesOf(cmp.Or(source.sandbox, target.sandbox))
	switch {
	case source.sandbox == "" && target.sandbox == "":
		return errors.New("the source or the target must be SANDBOX:PATH")
	case source.sandbox != "" && target.sandbox != "":
		return files.CopyTo(ctx, source.path, filesOf(target.sandbox), target.path)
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
