// Package cli is brig's command line. It reaches a server only through package
// client, and builds for Linux, macOS and Windows.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/version"
)

// commands returns the commands of every platform.
func commands() []*cobra.Command {
	return []*cobra.Command{
		versionCommand(),
	}
}

// New returns the root command, with extra beside the commands of every platform.
func New(extra ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "brig",
		Short: "Sandboxes for AI agents",
		Example: `  brig run -- python3 -c 'print(6 * 7)'
  brig create --name work && brig shell work`,
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("url", "", "the server's address (default $BRIG_URL, or "+client.DefaultURL+")")
	root.PersistentFlags().Bool("json", false, "print JSON")
	root.AddCommand(commands()...)
	root.AddCommand(extra...)
	return root
}

// Main runs the process's command line, and returns its exit code. The first
// SIGINT or SIGTERM cancels the command's context, and a second ends the process.
func Main(extra ...*cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	cmd, err := New(extra...).ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[ExitCode](err); ok {
		return int(code)
	}
	report(cmd.ErrOrStderr(), err, JSON(cmd))
	return 1
}

// ExitCode is an error that ends the process with that code, and prints nothing.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func report(w io.Writer, err error, asJSON bool) {
	failure := v1.Error{Code: "cli"}
	if reported, ok := errors.AsType[*v1.Error](err); ok {
		failure = *reported
	}
	failure.Message = err.Error()
	if asJSON {
		_ = json.NewEncoder(w).Encode(v1.ErrorResponse{Error: &failure})
		return
	}
	fmt.Fprintln(w, "brig:", failure.Message)
	if failure.Hint != "" {
		fmt.Fprintln(w, failure.Hint)
	}
}
