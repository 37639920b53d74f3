package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

func codeCommand() *cobra.Command {
	var request v1.CodeRequest
	var printer cellPrinter
	cmd := &cobra.Command{
		Use:   "code SANDBOX [CODE]",
		Short: "Run code in a sandbox's interpreter, which keeps its variables",
		Long: "Run code in the interpreter of a sandbox made from code-interpreter-v1. Without CODE it reads standard input.\n" +
			"The exit code is 1 if the code fails and 124 if it times out. Ctrl-C interrupts it and keeps the variables.",
		Example: `  brig code work 'import pandas as pd; df = pd.read_csv("sales.csv"); df.describe()'
  brig code work --images charts < plot.py
  brig code work --language ts 'const n: number = 6 * 7; n'`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if len(args) == 2 {
				request.Code = args[1]
			} else {
				code, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 8<<20))
				if err != nil {
					return err
				}
				request.Code = string(code)
			}
			if !utf8.ValidString(request.Code) {
				return errors.New("the code is not UTF-8")
			}
			for event, err := range c.StreamCode(cmd.Context(), args[0], request) {
				if err != nil {
					return err
				}
				if err := printer.print(cmd, event); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().StringVarP(&request.Language, "language", "l", "", "python (the default), js, ts, bash, r, or another installed kernel")
	cmd.Flags().StringVar(&request.Context, "context", "", "the `id` of a context, in place of the language's default one")
	cmd.Flags().StringVar(&printer.imageDir, "images", "", "save the images that the code shows in this `directory`")
	envFlag(cmd, &request.Env)
	timeoutFlag(cmd, &request.Timeout, "interrupt the code after this long")
	return cmd
}

// cellPrinter shows a cell's events.
type cellPrinter struct {
	imageDir string
}

func (p cellPrinter) print(cmd *cobra.Command, event v1.CodeEvent) (err error) {
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	switch {
	case JSON(cmd):
		err = Print(cmd, event, nil)
	case event.Type == "stdout":
		_, err = io.WriteString(stdout, event.Text)
	case event.Type == "stderr":
		_, err = io.WriteString(stderr, event.Text)
	case event.Result != nil:
		_, err = fmt.Fprintln(stdout, event.Result.Text("text/plain"))
	case event.Exception != nil:
		_, err = fmt.Fprintln(stderr, cmp.Or(event.Exception.Traceback, event.Exception.Name+": "+event.Exception.Value))
	case event.End != nil && event.End.Truncated:
		_, err = fmt.Fprintln(stderr, "brig: the output was over the limit, and its end was dropped")
	}
	switch {
	case err != nil:
		return err
	case event.Result != nil && p.imageDir != "":
		return p.saveImage(stderr, *event.Result)
	case event.End == nil || event.End.Status == v1.CellOK:
		return nil
	case event.End.Status == v1.CellTimeout:
		return ExitCode(124)
	}
	return ExitCode(1)
}

// saveImage writes a result's PNG or JPEG under a new name.
func (p cellPrinter) saveImage(log io.Writer, result v1.CodeResult) error {
	for _, format := range []string{"png", "jpeg"} {
		image, err := base64.StdEncoding.DecodeString(result.Text("image/" + format))
		if err != nil || len(image) == 0 {
			continue
		}
		if err := os.MkdirAll(p.imageDir, 0o777); err != nil {
			return err
		}
		for n := 1; ; n++ {
			path := filepath.Join(p.imageDir, fmt.Sprintf("image-%d.%s", n, format))
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
			if errors.Is(err, os.ErrExist) {
				continue
			} else if err != nil {
				return err
			}
			_, err = file.Write(image)
			fmt.Fprintln(log, "brig: saved", path)
			return errors.Join(err, file.Close())
		}
	}
	return nil
}

func contextCommand() *cobra.Command {
	var request v1.CodeContextRequest
	create := &cobra.Command{
		Use: "create SANDBOX", Short: "Start a kernel with variables of its own, and print its id",
		Example: "  brig context create work --language js", Args: cobra.ExactArgs(1), ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			made, err := c.CreateCodeContext(cmd.Context(), args[0], request)
			if err != nil {
				return err
			}
			return Print(cmd, made, func(w io.Writer) { Row(w, made.ID) })
		}),
	}
	create.Flags().StringVarP(&request.Language, "language", "l", "", "the language (default python)")
	create.Flags().StringVarP(&request.Cwd, "cwd", "w", "", "the working directory")
	list := &cobra.Command{
		Use: "ls SANDBOX", Short: "List the contexts", Example: "  brig context ls work", Args: cobra.ExactArgs(1), ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			contexts, err := c.CodeContexts(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return Print(cmd, contexts, func(w io.Writer) {
				Row(w, "ID", "LANGUAGE", "DIRECTORY")
				for _, each := range contexts {
					Row(w, each.ID, each.Language, each.Cwd)
				}
			})
		}),
	}
	act := func(verb, short string, do func(*client.Client, context.Context, string, string) error) *cobra.Command {
		return &cobra.Command{
			Use: verb + " SANDBOX CONTEXT", Short: short, Example: "  brig context " + verb + " work python",
			Args: cobra.ExactArgs(2), ValidArgsFunction: completeSandbox,
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return do(c, cmd.Context(), args[0], args[1])
			}),
		}
	}
	return group(&cobra.Command{Use: "context", Short: "Manage the code interpreter's contexts", Example: "  brig context ls work"}, create, list,
		act("interrupt", "Stop a context's cell, and keep its variables", (*client.Client).InterruptCodeContext),
		act("restart", "Give a context a new kernel, with no variables", (*client.Client).RestartCodeContext),
		act("rm", "End a context", (*client.Client).DeleteCodeContext))
}
