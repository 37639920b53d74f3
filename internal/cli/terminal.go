package cli

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const (
	// resizeInterval is how often the window is measured. Windows has no signal for it.
	resizeInterval = 100 * time.Millisecond
	endOfFile      = "\x04"
)

func terminalSize() v1.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil && cols > 0 {
			return v1.TerminalSize{Cols: cols, Rows: rows}
		}
	}
	return v1.TerminalSize{Cols: 80, Rows: 24}
}

// prepareTerminal gives request a terminal of this one's size.
func prepareTerminal(request *v1.CommandRequest) { request.Terminal = new(terminalSize()) }

func runInTerminal(cmd *cobra.Command, c *client.Client, sandbox string, request v1.CommandRequest) error {
	prepareTerminal(&request)
	command, err := c.StartCommand(cmd.Context(), sandbox, request)
	if err != nil {
		return err
	}
	return attachTerminal(cmd, c, sandbox, command.ID, v1.Cursor{Generation: command.OutputStart.Generation})
}

// attachTerminal joins this process's terminal to a command's, and returns the command's [ExitCode].
func attachTerminal(cmd *cobra.Command, c *client.Client, sandbox, command string, from v1.Cursor) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	terminal, err := c.AttachTerminal(ctx, sandbox, command, from)
	if err != nil {
		return err
	}
	defer terminal.Close()
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		cooked, err := term.MakeRaw(stdin)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(stdin, cooked) }()
		go followSize(ctx, terminal)
	}
	go func() {
		// Whatever fails a write also fails the output, which reports it.
		if _, err := io.Copy(terminal, cmd.InOrStdin()); err == nil {
			_, _ = io.WriteString(terminal, endOfFile)
		}
	}()
	return printOutput(cmd, terminal.Output)
}

func followSize(ctx context.Context, terminal *client.Terminal) {
	var sent v1.TerminalSize
	ticks := time.Tick(resizeInterval)
	for {
		if size := terminalSize(); size != sent && terminal.Resize(size) == nil {
			sent = size
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
