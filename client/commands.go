package client

import (
	"context"
	"io"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

func commandRoute(sandbox, command string, rest ...string) string {
	return route("sandboxes", sandbox, "commands", command) + route(rest...)
}

// Exec runs a command to its end. A command that fails is no error: see the
// result's ExitCode. The end of ctx leaves the command running.
func (c *Client) Exec(ctx context.Context, sandbox string, req v1.ExecRequest) (*v1.ExecResult, error) {
	return call[v1.ExecResult](ctx, c, request{method: http.MethodPost, path: route("sandboxes", sandbox, "exec"), header: idempotent(ctx), body: req})
}

// Shell is [Client.Exec] of a command line.
func (c *Client) Shell(ctx context.Context, sandbox, commandLine string) (*v1.ExecResult, error) {
	return c.Exec(ctx, sandbox, v1.ExecRequest{CommandRequest: v1.CommandRequest{Command: commandLine}})
}

// StartCommand starts a command in the background.
func (c *Client) StartCommand(ctx context.Context, sandbox string, req v1.CommandRequest) (*v1.Command, error) {
	return call[v1.Command](ctx, c, request{method: http.MethodPost, path: route("sandboxes", sandbox, "commands"), header: idempotent(ctx), body: req})
}

// Command returns the state of one command.
func (c *Client) Command(ctx context.Context, sandbox, command string) (*v1.Command, error) {
	return call[v1.Command](ctx, c, request{method: http.MethodGet, path: commandRoute(sandbox, command)})
}

// Commands returns a sandbox's running commands and its recent ones, oldest first.
func (c *Client) Commands(ctx context.Context, sandbox string) ([]v1.Command, error) {
	return Collect(list[v1.Command](ctx, c, route("sandboxes", sandbox, "commands"), nil))
}

// KillCommand ends a command and all that it started.
func (c *Client) KillCommand(ctx context.Context, sandbox, command string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: commandRoute(sandbox, command), repeatable: true}, nil)
}

// SignalCommand sends a signal, such as "SIGTERM", to a command's process group.
func (c *Client) SignalCommand(ctx context.Context, sandbox, command, signal string) error {
	return c.do(ctx, request{method: http.MethodPost, path: commandRoute(sandbox, command, "signal"), body: v1.SignalRequest{Signal: signal}}, nil)
}

// ResizeCommand changes the size of a command's terminal.
func (c *Client) ResizeCommand(ctx context.Context, sandbox, command string, size v1.TerminalSize) error {
	return c.do(ctx, request{method: http.MethodPost, path: commandRoute(sandbox, command, "resize"), body: size, repeatable: true}, nil)
}

// Stdin returns the input of a command that was started with OpenStdin or a
// terminal, from command.StdinEnd on. Each byte arrives once, across broken
// connections, provided that nothing else writes to the command. A write waits
// while the command is not reading, and Close ends the input.
func (c *Client) Stdin(ctx context.Context, sandbox string, command *v1.Command) io.WriteCloser {
	return &stdin{ctx: ctx, client: c, path: commandRoute(sandbox, command.ID, "stdin"), at: command.StdinEnd}
}

type stdin struct {
	ctx    context.Context
	client *Client
	path   string
	at     v1.Cursor
}

func (s *stdin) Write(data []byte) (int, error) {
	if err := s.send(data, ""); err != nil {
		return 0, err
	}
	s.at.Offset += int64(len(data))
	return len(data), nil
}

func (s *stdin) Close() error { return s.send(nil, "true") }

func (s *stdin) send(data []byte, closing string) error {
	body, size := &lentBytes{data: data}, int64(len(data))
	defer body.takeBack()
	return s.client.do(s.ctx, request{
		method: http.MethodPost, path: s.path, query: queryOf("cursor", s.at.String(), "close", closing),
		upload: io.NewSectionReader(body, 0, size), uploadSize: size, repeatable: true,
	}, nil)
}
