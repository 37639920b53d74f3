package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func benchCommand() *cobra.Command {
	var (
		samples, cpus int
		template      string
		memory        units.Size
		fileSize      = units.Size(256 << 20)
		pause         = units.Duration(250 * time.Millisecond)
	)
	names := bench.Names(new(bench.Target).Benchmarks(0))
	cmd := &cobra.Command{
		Use:   "bench [NAME...]",
		Short: "Measure a server",
		Long: "Measure a server through its API, with sandboxes that are deleted afterwards.\n" +
			"The benchmarks are " + strings.Join(names, ", ") + ". With no name, all run.",
		Example: `  brig bench
  brig bench create wake --samples 500 --json > figures.json`,
		ValidArgs: names,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if samples < 0 || fileSize <= 0 {
				return errors.New("--samples and --file-size must be above zero")
			}
			target := bench.NewTarget(c)
			target.Template, target.Pause = template, time.Duration(pause)
			target.Size = v1.Size{CPUs: cpus, MemoryMiB: memory.MiB()}
			chosen, err := bench.Select(target.Benchmarks(int64(fileSize)), args)
			if err != nil {
				return err
			}
			err = runBenchmarks(cmd, target, chosen, samples)
			return errors.Join(err, target.Clean(cmd.Context()))
		}),
	}
	flags := cmd.Flags()
	flags.IntVarP(&samples, "samples", "n", 0, "samples for each benchmark, and sandboxes in a burst (default: each one's own)")
	flags.StringVarP(&template, "template", "t", "", "the template of the sandboxes (default base)")
	flags.IntVar(&cpus, "cpus", 0, "CPUs for each sandbox (default: the template's)")
	flags.Var(&memory, "memory", "memory for each sandbox (default: the template's)")
	flags.Var(&fileSize, "file-size", "the size of the file that goes in and out")
	flags.Var(&pause, "pause", "the rest before each create, in which the warm pool refills")
	return cmd
}

func runBenchmarks(cmd *cobra.Command, target *bench.Target, chosen []bench.Benchmark, samples int) error {
	report, err := target.NewReport(cmd.Context())
	if err != nil {
		return err
	}
	report.Results = bench.Run(cmd.Context(), chosen, samples, cmd.ErrOrStderr())
	if JSON(cmd) {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	} else {
		err = report.WriteText(cmd.OutOrStdout())
	}
	if err == nil && len(report.Failures()) > 0 {
		return ExitCode(1)
	}
	return errors.Join(err, cmd.Context().Err())
}
