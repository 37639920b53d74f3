package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/cli"
	"github.com/brig-sandbox/brig/internal/server"
)

func doctorCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Say what this host can run, and how to fix each lack",
		Long:    "Check this host for the runtime that the server would use, and exit with 1 if it can't work. Nothing is changed.",
		Example: "  sudo brig doctor\n  sudo brig doctor --runtime firecracker",
		Args:    cobra.NoArgs,
		PreRunE: loadSettings(&config),
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := server.Diagnose(&config)
			if err != nil {
				return err
			}
			if err := cli.Print(cmd, report, func(w io.Writer) { printDiagnosis(w, report) }); err != nil || report.OK {
				return err
			}
			return cli.ExitCode(1)
		},
	}
	config.BindHost(cmd.Flags())
	return cmd
}

func printDiagnosis(w io.Writer, report server.Diagnosis) {
	fmt.Fprintf(w, "The runtime is %s: %s.\n\n", report.Runtime, report.Reason)
	for _, check := range report.Checks {
		verdict := "warn"
		if check.OK {
			verdict = "ok"
		} else if check.Required {
			verdict = "FAIL"
		}
		printCheck(w, verdict, check.Name, check.Detail, check.Fix)
	}
	fmt.Fprint(w, "\nOther runtimes:\n")
	for _, other := range report.Others {
		if other.OK {
			cli.Row(w, "ok", other.Runtime, other.Detail)
		} else {
			first := other.Lacks[0]
			printCheck(w, "no", other.Runtime, first.Name+": "+first.Detail, first.Fix)
		}
	}
}

func printCheck(w io.Writer, verdict, title, detail, fix string) {
	firstLine, _, _ := strings.Cut(detail, "\n")
	cli.Row(w, verdict, title, firstLine)
	if fix != "" {
		fmt.Fprintf(w, "\t\tfix: %s\n", fix)
	}
}
