package e2b

import (
	"context"
	"fmt"
	"maps"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/brig-sandbox/brig/api/envd/processpb"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// processService is E2B's process.Process, on the agent's commands.
type processService struct{}

func (processService) Start(ctx context.Context, in *processpb.StartRequest, out *connect.ServerStream[processpb.StartResponse]) error {
	call := callOf(ctx)
	config := in.GetProcess()
	spec := agent.CommandSpec{
		Args:  append([]string{config.GetCmd()}, config.GetArgs()...),
		User:  call.user,
		Dir:   config.GetCwd(),
		Env:   identityEnv(call.sandbox),
		Stdin: in.Stdin == nil || in.GetStdin(),
		Tag:   in.GetTag(),
	}
	maps.Copy(spec.Env, config.GetEnvs())
	if in.Pty != nil {
		spec.Terminal = new(terminalSize(in.Pty))
	}
	// The stream's time limit is the command's too, also once its client has left.
	if deadline, ok := ctx.Deadline(); ok {
		spec.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	stream, err := call.agent.StartAttached(ctx, spec)
	if err != nil {
		return err
	}
	return relayProcess(ctx, stream, func(event *processpb.ProcessEvent) error {
		return out.Send(&processpb.StartResponse{Event: event})
	})
}

// identityEnv returns the variables by which programs learn that they run
// under E2B, less those that the sandbox sets itself.
func identityEnv(sb sandbox.Sandbox) map[string]string {
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": sb.ID, "E2B_TEMPLATE_ID": sb.TemplateID}
	maps.DeleteFunc(env, func(name, _ string) bool {
		_, set := sb.Env[name]
		return set
	})
	return env
}

func (processService) Connect(ctx context.Context, in *processpb.ConnectRequest, out *connect.ServerStream[processpb.ConnectResponse]) error {
	stream, err := callOf(ctx).agent.Attach(ctx, commandRef(in.Process), agent.Cursor{Offset: agent.Now})
	if err != nil {
		return err
	}
	return relayProcess(ctx, stream, func(event *processpb.ProcessEvent) error {
		return out.Send(&processpb.ConnectResponse{Event: event})
	})
}

// relayProcess sends a command's events until it ends, and closes stream.
func relayProcess(ctx context.Context, stream *agent.Stream, send func(*processpb.ProcessEvent) error) error {
	defer stream.Close()
	start := &processpb.ProcessEvent_StartEvent{Pid: uint32(stream.Command().PID)}
	if err := send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_Start{Start: start}}); err != nil {
		return err
	}
	keepalive := func() error {
		return send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_Keepalive{Keepalive: &processpb.ProcessEvent_KeepAlive{}}})
	}
	for {
		event, err := awaitEvent(ctx, stream.Next, keepalive)
		switch {
		case err != nil:
			return err
		case event.Dropped > 0:
			return connect.NewError(connect.CodeDataLoss, fmt.Errorf("%d bytes of the command's output were lost", event.Dropped))
		case event.Exit == nil:
			if err := send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_Data{Data: dataEvent(event)}}); err != nil {
				return err
			}
		case event.Exit.Cause == agent.CauseTimeout:
			return sandbox.Errorf(sandbox.CodeTimeout, "the command reached its time limit")
		default:
			return send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_End{End: endEvent(*event.Exit)}})
		}
	}
}

func dataEvent(event agent.Event) *processpb.ProcessEvent_DataEvent {
	data := &processpb.ProcessEvent_DataEvent{}
	switch event.Stream {
	case agent.Stderr:
		data.Output = &processpb.ProcessEvent_DataEvent_Stderr{Stderr: event.Data}
	case agent.Terminal:
		data.Output = &processpb.ProcessEvent_DataEvent_Pty{Pty: event.Data}
	default:
		data.Output = &processpb.ProcessEvent_DataEvent_Stdout{Stdout: event.Data}
	}
	return data
}

// endEvent words an ending as Go's os/exec does, which E2B's CLI matches on.
func endEvent(exit agent.Exit) *processpb.ProcessEvent_EndEvent {
	end := &processpb.ProcessEvent_EndEvent{ExitCode: int32(exit.Code), Exited: true, Status: fmt.Sprintf("exit status %d", exit.Code)}
	if exit.Signal != 0 {
		end = &processpb.ProcessEvent_EndEvent{ExitCode: -1, Status: "signal: " + syscall.Signal(exit.Signal).String()}
	}
	if exit.Cause == agent.CauseOutOfMemory {
		end.Status += " (out of memory)"
	}
	if end.ExitCode != 0 {
		end.Error = &end.Status
	}
	return end
}

func (processService) List(ctx context.Context, _ *processpb.ListRequest) (*processpb.ListResponse, error) {
	call := callOf(ctx)
	commands, err := call.agent.Commands(ctx)
	if err != nil {
		return nil, err
	}
	list, identity := &processpb.ListResponse{}, identityEnv(call.sandbox)
	for _, command := range commands {
		if command.Exit != nil {
			continue
		}
		args := command.Args
		if len(args) == 0 {
			args = []string{"/bin/bash", "-l", "-c", command.Shell}
		}
		maps.DeleteFunc(command.Env, func(name, _ string) bool { return identity[name] != "" })
		list.Processes = append(list.Processes, &processpb.ProcessInfo{
			Pid:    uint32(command.PID),
			Tag:    optional(command.Tag),
			Config: &processpb.ProcessConfig{Cmd: args[0], Args: args[1:], Envs: command.Env, Cwd: optional(command.Dir)},
		})
	}
	return list, nil
}

func (processService) SendInput(ctx context.Context, in *processpb.SendInputRequest) (*processpb.SendInputResponse, error) {
	return &processpb.SendInputResponse{}, writeInput(ctx, commandRef(in.Process), in.Input)
}

func writeInput(ctx context.Context, command agent.CommandRef, input *processpb.ProcessInput) error {
	data := input.GetStdin()
	if data == nil {
		data = input.GetPty()
	}
	_, err := callOf(ctx).agent.WriteStdin(ctx, command, agent.Cursor{Offset: agent.Now}, data)
	return err
}

func (processService) StreamInput(ctx context.Context, in *connect.ClientStream[processpb.StreamInputRequest]) (*processpb.StreamInputResponse, error) {
	call := callOf(ctx)
	var command agent.CommandRef
	for in.Receive() {
		switch event := in.Msg().Event.(type) {
		case *processpb.StreamInputRequest_Start:
			found, err := call.agent.Command(ctx, commandRef(event.Start.Process))
			if err != nil {
				return nil, err
			}
			command = agent.CommandRef{ID: found.ID}
		case *processpb.StreamInputRequest_Data:
			if command.ID == "" {
				return nil, invalid("the stream must name its process first")
			}
			if err := writeInput(ctx, command, event.Data.Input); err != nil {
				return nil, err
			}
		}
		call.body.Release()
	}
	return &processpb.StreamInputResponse{}, in.Err()
}

func (processService) CloseStdin(ctx context.Context, in *processpb.CloseStdinRequest) (*processpb.CloseStdinResponse, error) {
	return &processpb.CloseStdinResponse{}, callOf(ctx).agent.CloseStdin(ctx, commandRef(in.Process))
}

func (processService) SendSignal(ctx context.Context, in *processpb.SendSignalRequest) (*processpb.SendSignalResponse, error) {
	return &processpb.SendSignalResponse{}, callOf(ctx).agent.Signal(ctx, commandRef(in.Process), int(in.Signal))
}

func (processService) Update(ctx context.Context, in *processpb.UpdateRequest) (*processpb.UpdateResponse, error) {
	if in.Pty == nil {
		return nil, invalid("the request has no terminal size")
	}
	return &processpb.UpdateResponse{}, callOf(ctx).agent.Resize(ctx, commandRef(in.Process), terminalSize(in.Pty))
}

func commandRef(selector *processpb.ProcessSelector) agent.CommandRef {
	return agent.CommandRef{PID: int(selector.GetPid()), Tag: selector.GetTag()}
}

func terminalSize(pty *processpb.PTY) agent.TerminalSize {
	return agent.TerminalSize{Cols: int(pty.GetSize().GetCols()), Rows: int(pty.GetSize().GetRows())}
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
