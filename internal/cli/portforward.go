package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/relay"
)

func portForwardCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "port-forward SANDBOX [LOCAL:]PORT...",
		Short: "Forward local TCP ports into a sandbox",
		Long:  "Forward local TCP ports into a sandbox, until interrupted. A local port of 0 picks a free one. A connection wakes the sandbox.",
		Example: `  brig port-forward work 5432
  brig port-forward work 8080:3000 0:22`,
		Args: cobra.MinimumNArgs(2), ValidArgsFunction: completeSandbox,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			sb, err := c.Sandbox(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			group, ctx := errgroup.WithContext(cmd.Context())
			for _, mapping := range args[1:] {
				local, remote, err := parseMapping(mapping)
				if err != nil {
					return err
				}
				listener, err := net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(local)))
				if err != nil {
					return fmt.Errorf("%w: choose another local port, such as 0:%d", err, remote)
				}
				defer listener.Close()
				err = Print(cmd, map[string]any{"local": listener.Addr().String(), "port": remote}, func(w io.Writer) {
					Row(w, fmt.Sprintf("%s -> %s:%d", listener.Addr(), args[0], remote))
				})
				if err != nil {
					return err
				}
				group.Go(func() error { return forward(ctx, cmd.ErrOrStderr(), c, listener, sb.ID, remote) })
			}
			return group.Wait()
		}),
	}
	cmd.Flags().StringVar(&address, "address", "127.0.0.1", "the local address to listen on")
	return cmd
}

func parseMapping(text string) (local, remote int, err error) {
	first, second, two := strings.Cut(text, ":")
	if !two {
		second = first
	}
	if local, err = parsePort(first); err == nil {
		remote, err = parsePort(second)
	}
	if err == nil && remote == 0 {
		err = errors.New("the sandbox's port can't be 0")
	}
	return local, remote, err
}

// isGone reports whether err says that the sandbox has ended or been deleted.
func isGone(err error) bool {
	code := v1.CodeOf(err)
	return code == v1.CodeSandboxNotFound || code == v1.CodeSandboxGone
}

// forward serves listener until ctx ends or the sandbox does. A connection that fails only warns.
func forward(ctx context.Context, warnings io.Writer, c *client.Client, listener net.Listener, sandbox string, port int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		local, err := listener.Accept()
		switch cause := context.Cause(ctx); {
		case isGone(cause):
			return cause
		case cause != nil:
			return nil
		case err != nil:
			return err
		}
		go func() {
			remote, err := c.DialPort(ctx, sandbox, port)
			if err == nil {
				relay.Join(local, remote)
				return
			}
			relay.Abort(local)
			if isGone(err) {
				stop(err)
			} else {
				fmt.Fprintln(warnings, "brig:", printable(err.Error()))
			}
		}()
	}
}
