package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/edge/sshd"
	"github.com/brig-sandbox/brig/internal/lib/shellquote"
)

// sshSuffix ends the host names by which ssh knows sandboxes.
const sshSuffix = ".brig"

func sshCommand() *cobra.Command {
	var config, stdio bool
	cmd := &cobra.Command{
		Use:   "ssh [USER@]SANDBOX [SSH_ARG...]",
		Short: "Reach a sandbox with ssh, or print the settings for ssh, scp, rsync, git and editors",
		Long: `Reach a sandbox with your ssh. It needs no sshd and no open port: this program answers ssh, and calls the API.
With the settings that --config prints, every sandbox is the host NAME.brig or ID.brig.`,
		Example: `  brig ssh work
  brig ssh root@work -L 5432:localhost:5432
  brig ssh --config >> ~/.ssh/config && rsync -a ./project work.brig:`,
		Annotations:       map[string]string{noProgress: "", passesExitCode: ""},
		ValidArgsFunction: completeSandbox,
		Args: func(_ *cobra.Command, args []string) error {
			if config != (len(args) == 0) {
				return errors.New("name a sandbox, or give --config")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if stdio {
				return withClient(serveSSH)(cmd, args)
			}
			options, err := sshOptions(cmd)
			if err != nil {
				return err
			}
			if config {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "\nHost *%s\n  %s\n", sshSuffix, strings.Join(append(options, "User "+sshd.DefaultUser), "\n  "))
				return err
			}
			return runSSH(options, args[0], args[1:])
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().BoolVar(&config, "config", false, "print the settings for ~/.ssh/config")
	cmd.Flags().BoolVar(&stdio, "stdio", false, "answer ssh on standard input and output, as its ProxyCommand")
	cmd.MarkFlagsMutuallyExclusive("config", "stdio")
	return cmd
}

// sshOptions returns the settings by which ssh reaches a sandbox. No host key is checked, since ssh talks to a local process.
func sshOptions(cmd *cobra.Command) ([]string, error) {
	self, err := os.Executable()
	quote, nowhere := shellquote.Word, "/dev/null"
	if runtime.GOOS == "windows" {
		quote, nowhere = func(text string) string { return `"` + text + `"` }, "NUL"
	}
	literal := func(text string) string { return quote(strings.ReplaceAll(text, "%", "%%")) }
	return []string{
		fmt.Sprintf("ProxyCommand %s ssh --url %s --stdio -- %s", literal(self), literal(serverURL(cmd)), quote("%n")),
		"StrictHostKeyChecking no", "UserKnownHostsFile " + nowhere, "LogLevel ERROR",
	}, err
}

func runSSH(options []string, target string, rest []string) error {
	user, sandbox, named := strings.Cut(target, "@")
	if !named {
		user, sandbox = sshd.DefaultUser, target
	}
	if strings.HasPrefix(target, "-") || strings.ContainsAny(sandbox, "'\"`$\\ \t\n") {
		return fmt.Errorf("%q is not the name of a sandbox", sandbox)
	}
	var args []string
	for _, option := range options {
		args = append(args, "-o", option)
	}
	ssh := exec.Command("ssh", slices.Concat(args, []string{user + "@" + sandbox + sshSuffix}, rest)...)
	ssh.Stdin, ssh.Stdout, ssh.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err := ssh.Start(); err != nil {
		return fmt.Errorf("%w: install OpenSSH's client, or use `brig shell`", err)
	}
	go func() { _ = ssh.Process.Signal(<-signals) }() // It may have ended.
	err := ssh.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		return ExitCode(exit.ExitCode())
	}
	return err
}

func serveSSH(cmd *cobra.Command, c *client.Client, args []string) error {
	// ssh hangs up on its proxy as it leaves, when there is still work to end.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	sb, err := c.Sandbox(cmd.Context(), strings.TrimSuffix(args[0], sshSuffix))
	if err != nil {
		return err
	}
	return sshd.Serve(cmd.Context(), c, sb.ID, os.Stdin, os.Stdout)
}
