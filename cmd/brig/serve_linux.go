package main

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/lib/units"
	"github.com/brig-sandbox/brig/internal/server"
)

// loadSettings is the PreRunE of a command whose flags config is bound to.
func loadSettings(config *server.Config) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error { return config.Load(cmd.Flags()) }
}

func serveCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: "Run the server, after setting up what is missing. Sandboxes run on when it stops.\n" +
			"Each flag can also be a variable: --data-dir is BRIG_DATA_DIR. Or it is a key in the --config file.",
		Example: "  sudo brig serve\n  sudo brig serve --listen 0.0.0.0:7070 --runtime firecracker",
		Args:    cobra.NoArgs,
		PreRunE: loadSettings(&config),
		RunE: func(cmd *cobra.Command, _ []string) error {
			slog.SetDefault(config.Logger(cmd.ErrOrStderr()))
			return server.Serve(cmd.Context(), &config, cmd.ErrOrStderr())
		},
	}
	config.Bind(cmd.Flags())
	return cmd
}

func setupCommand() *cobra.Command {
	var (
		config   server.Config
		builtins []string
	)
	cmd := &cobra.Command{
		Use:     "setup",
		Short:   "Prepare the data directory, the runtime and the base template",
		Long:    "Do all that needs the network, so that the server can start without it. It may be repeated.",
		Example: "  sudo brig setup\n  sudo brig setup --template code-interpreter-v1",
		Args:    cobra.NoArgs,
		PreRunE: loadSettings(&config),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := server.Setup(cmd.Context(), &config, builtins, cmd.ErrOrStderr()); err != nil {
				return err
			}
			fmt.Fprintln(cmd.ErrOrStderr(), config.DataDir, "is ready.")
			return nil
		},
	}
	config.BindHost(cmd.Flags())
	cmd.Flags().StringSliceVar(&builtins, "template", nil, "built-in templates to make besides base")
	return cmd
}

func shutdownCommand() *cobra.Command {
	var config server.Config
	timeout := units.Duration(5 * time.Minute)
	cmd := &cobra.Command{
		Use:   "shutdown",
		Short: "Suspend every sandbox of a stopped server, before the host goes down",
		Long: "Suspend every sandbox, and kill the machines that can't be suspended in time. They run again when the server next starts.\n" +
			"Stop the server first, and give this its settings. The systemd units do both when the host shuts down.",
		Example: "  sudo brig shutdown --config /etc/brig/config.yaml",
		Args:    cobra.NoArgs,
		PreRunE: loadSettings(&config),
		RunE: func(cmd *cobra.Command, _ []string) error {
			slog.SetDefault(config.Logger(cmd.ErrOrStderr()))
			return server.Shutdown(cmd.Context(), &config, time.Duration(timeout))
		},
	}
	config.Bind(cmd.Flags())
	cmd.Flags().Var(&timeout, "timeout", "how long the suspends may take")
	return cmd
}

func purgeCommand() *cobra.Command {
	var (
		config server.Config
		sure   bool
	)
	cmd := &cobra.Command{
		Use:     "purge",
		Short:   "End every sandbox and remove all that brig made on this host",
		Long:    "End every sandbox, and delete the data directory with its templates, snapshots, volumes and secrets. Stop the server first.",
		Example: "  sudo brig purge --yes",
		Args:    cobra.NoArgs,
		PreRunE: loadSettings(&config),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !sure {
				return errors.New("this deletes " + config.DataDir + " and every sandbox in it for good: add --yes to go on")
			}
			return server.Purge(cmd.Context(), &config)
		},
	}
	config.BindHost(cmd.Flags())
	cmd.Flags().BoolVar(&sure, "yes", false, "confirm that nothing is to be kept")
	return cmd
}
