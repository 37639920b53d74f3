package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/edge/transcript"
	"github.com/brig-sandbox/brig/internal/lib/gather"
)

const (
	exitTimedOut   ExitCode = 124
	exitBrokenPipe ExitCode = 128 + 13

	// killTimeout bounds the attempt to kill a command that nobody will read any more.
	killTimeout = 10 * time.Second
)

var forwardedSignals = map[os.Signal]string{os.Interrupt: "SIGINT", syscall.SIGTERM: "SIGTERM", syscall.SIGHUP: "SIGHUP"}

// runInForeground runs a command as if it were this process.
func runInForeground(cmd *cobra.Command, c *client.Client, sandbox string, request v1.CommandRequest) error {
	signals := make(chan os.Signal, 4)
	for s := range forwardedSignals {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)
	// A closed pipe must fail the write rather than end this process, which has to clean up.
	signal.Ignore(syscall.SIGPIPE)

	// Until the command has started, a signal gives up. From then on it is the command's.
	ctx, abandon := context.WithCancelCause(context.WithoutCancel(cmd.Context()))
	defer abandon(nil)
	stopWatching := context.AfterFunc(cmd.Context(), func() { abandon(context.Canceled) })
	output, err := c.Stream(ctx, sandbox, request)
	stopWatching()
	if err != nil {
		return err
	}
	defer output.Close()
	go forwardSignals(ctx, signals, func(name string) { _ = c.SignalCommand(ctx, sandbox, output.Command.ID, name) }, abandon)
	if request.OpenStdin {
		go func() {
			if err := forwardStdin(c.Stdin(ctx, sandbox, &output.Command), cmd.InOrStdin()); err != nil {
				abandon(fmt.Errorf("passing on standard input: %w", err))
			}
		}()
	}

	err = printOutput(cmd, output)
	_, ended := errors.AsType[ExitCode](err)
	_, unreachable := errors.AsType[*client.ConnectionError](err)
	refused := v1.CodeOf(err) != "" && ctx.Err() == nil
	if err == nil || ended || unreachable || refused {
		return err
	}
	// The failure is on this side, so the command is still running.
	killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
	defer cancel()
	_ = c.KillCommand(killing, sandbox, output.Command.ID)
	if errors.Is(err, syscall.EPIPE) {
		return exitBrokenPipe
	}
	return err
}

// forwardSignals passes on the first signal, kills on the second, and gives up on the third.
func forwardSignals(ctx context.Context, signals <-chan os.Signal, send func(name string), abandon context.CancelCauseFunc) {
	for count := 1; ; count++ {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			switch count {
			case 1:
				go send(forwardedSignals[received])
			case 2:
				go send("SIGKILL")
			default:
				abandon(context.Canceled)
			}
		}
	}
}

// forwardStdin gives a command all of input. It is no failure if the command wants less.
func forwardStdin(stdin io.WriteCloser, input io.Reader) error {
	err := gather.Copy(stdin, input)
	if err == nil {
		err = stdin.Close()
	}
	if v1.CodeOf(err) == v1.CodeConflict {
		return nil
	}
	return err
}

// printOutput prints a command's output, and returns its [ExitCode] unless that is zero.
func printOutput(cmd *cobra.Command, output *client.Output) error {
	stopProgress(cmd)
	if JSON(cmd) {
		return printResult(cmd, output)
	}
	for {
		exit, err := output.Copy(cmd.OutOrStdout(), cmd.ErrOrStderr())
		if dropped, ok := errors.AsType[*client.DroppedError](err); ok {
			fmt.Fprintln(cmd.ErrOrStderr(), "brig:", dropped)
			continue
		} else if err != nil {
			return err
		}
		switch exit.Cause {
		case v1.CauseTimeout:
			fmt.Fprintln(cmd.ErrOrStderr(), "brig: the command timed out, and was killed")
		case v1.CauseOutOfMemory:
			fmt.Fprintln(cmd.ErrOrStderr(), "brig: the sandbox ran out of memory, and the command was killed; --memory gives a sandbox more")
		}
		return exitCodeOf(*exit)
	}
}

func printResult(cmd *cobra.Command, output *client.Output) error {
	record := transcript.New(output.Command, 0)
	for {
		event, err := output.Next()
		if err != nil {
			return err
		}
		record.Add(event)
		if event.Exit != nil {
			if err := Print(cmd, record.Result(), nil); err != nil {
				return err
			}
			return exitCodeOf(*event.Exit)
		}
	}
}

func exitCodeOf(exit v1.Exit) error {
	switch {
	case exit.Cause == v1.CauseTimeout:
		return exitTimedOut
	case exit.ExitCode != 0:
		return ExitCode(exit.ExitCode)
	default:
		return nil
	}
}
