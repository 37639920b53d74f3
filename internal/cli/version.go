package cli

import (
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/lib/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program",
		Example: "  brig version --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return Print(cmd, map[string]string{"version": version.Version, "platform": platform}, func(w io.Writer) {
				Row(w, "brig "+version.Version+" "+platform)
			})
		},
	}
}
