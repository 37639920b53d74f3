package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const (
	// defaultWait is under the minute after which common clients give a call up.
	defaultWait v1.Seconds = 50
	killTimeout            = 10 * time.Second
)

func (t tools) addCommandTools() {
	add(t, "run_command", changes, "Run a shell command in a sandbox, and return its exit code and output. Long output is cut in the middle. "+
		"A command that outlasts the wait, such as a server, keeps running: follow it with command_output.", t.runCommand)
	add(t, "command_output", reads, "Wait for a command that is still running, and return its new output.", t.commandOutput)
	add(t, "kill_command", changes, "End a command and all that it started.", t.killCommand)
}

type waiting struct {
	Wait v1.Seconds `json:"wait_seconds,omitempty" jsonschema:"how long to wait for the end; the default is 50; use 1 or 2 for a server"`
}

type commandTarget struct {
	target
	CommandID string `json:"command_id"`
}

func (t tools) runCommand(ctx context.Context, in struct {
	target
	waiting
	Command string            `json:"command" jsonschema:"a command line for bash; each runs in a new shell"`
	Cwd     string            `json:"cwd,omitempty" jsonschema:"the default is the user's home"`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout v1.Seconds        `json:"timeout_seconds,omitempty" jsonschema:"kill it after this long; the default is never"`
}) ([]sdk.Content, error) {
	output, err := t.client.Stream(ctx, in.Sandbox, v1.CommandRequest{Command: in.Command, Cwd: in.Cwd, User: in.User, Env: in.Env, Timeout: in.Timeout})
	if err != nil {
		return nil, err
	}
	content, err := in.follow(output)
	if ctx.Err() != nil {
		// The call was cancelled, so nobody will learn the command's id.
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
		defer cancel()
		killErr := t.client.KillCommand(killing, in.Sandbox, output.Command.ID)
		return nil, errors.Join(ctx.Err(), killErr)
	}
	return content, err
}

func (t tools) commandOutput(ctx context.Context, in struct {
	commandTarget
	waiting
	Cursor string `json:"cursor,omitempty" jsonschema:"from the last result; the default is the beginning"`
}) ([]sdk.Content, error) {
	var from v1.Cursor
	if err := from.UnmarshalText([]byte(cmp.Or(in.Cursor, "0"))); err != nil {
		return nil, err
	}
	output, err := t.client.Attach(ctx, in.Sandbox, in.CommandID, from)
	if err != nil {
		return nil, err
	}
	return in.follow(output)
}

func (t tools) killCommand(ctx context.Context, in commandTarget) ([]sdk.Content, error) {
	if err := t.client.KillCommand(ctx, in.Sandbox, in.CommandID); err != nil {
		return nil, err
	}
	return text("Killed %s.", in.CommandID), nil
}

// follow reads output until the command ends or the wait is over, and closes it.
func (w waiting) follow(output *client.Output) ([]sdk.Content, error) {
	defer output.Close()
	timer := time.AfterFunc(cmp.Or(w.Wait, defaultWait).Duration(), output.Close)
	var stdout, stderr excerpt
	var gaps string
	exit, err := output.Copy(&stdout, &stderr)
	var dropped *client.DroppedError
	for errors.As(err, &dropped) {
		gaps = "\n[cut: " + dropped.Error() + "]"
		exit, err = output.Copy(&stdout, &stderr)
	}
	var status string
	switch waited := !timer.Stop(); {
	case exit != nil && exit.Cause == v1.CauseExit:
		status = fmt.Sprintf("exit code %d", exit.ExitCode)
	case exit != nil:
		status = fmt.Sprintf("killed by %s (%s), exit code %d", exit.Signal, exit.Cause, exit.ExitCode)
	case waited && errors.Is(err, context.Canceled):
		status, err = fmt.Sprintf("still running: command_id %s, cursor %s", output.Command.ID, output.Cursor()), nil
	default:
		status = "the output broke off"
	}
	return text("%s%s%s%s", status, gaps, stdout.section("stdout"), stderr.section("stderr")), err
}
