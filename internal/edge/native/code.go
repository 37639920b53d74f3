package native

import (
	"context"
	"net/http"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/guest/interpreter"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) codeRoutes() {
	const code = "/sandboxes/{sandbox}/code"
	const one = code + "/contexts/{context}"
	hangUp := describe("Closing the connection interrupts the cell.")
	route(a, op("runCode", "POST "+code, "Run a cell in the code interpreter", hangUp), a.runCode)
	stream(a, op("streamCode", "POST "+code+"/stream", "Run a cell and stream what it does", hangUp), a.streamCode)
	route(a, op("createCodeContext", "POST "+code+"/contexts", "Start a kernel", status(http.StatusCreated)), a.createCodeContext)
	route(a, op("listCodeContexts", "GET "+code+"/contexts", "List the interpreter's contexts"), a.listCodeContexts)
	action(a, op("deleteCodeContext", "DELETE "+one, "End a context"), a.onContext((*interpreter.Client).RemoveContext))
	action(a, op("restartCodeContext", "POST "+one+"/restart", "Give a context a new kernel"), a.onContext((*interpreter.Client).RestartContext))
	action(a, op("interruptCodeContext", "POST "+one+"/interrupt", "Stop a context's cell, and keep its variables"), a.onContext((*interpreter.Client).Interrupt))
}

type codeInput struct {
	SandboxPath
	Body v1.CodeRequest
}

func (a *api) runCell(ctx context.Context, caller sandbox.Caller, in *codeInput, begun func() error, emit func(v1.CodeEvent) error) error {
	client, err := a.svc.Interpreter(ctx, caller, in.Sandbox)
	if err != nil {
		return err
	}
	cell := interpreter.Cell{
		Code: in.Body.Code, Context: in.Body.Context, Language: in.Body.Language, Env: in.Body.Env,
		Timeout: in.Body.Timeout.Duration(), TrackFiles: true,
	}
	return client.Run(ctx, cell, begun, func(event interpreter.Event) error { return emit(wireCodeEvent(event)) })
}

func (a *api) streamCode(ctx context.Context, caller sandbox.Caller, in *codeInput, out *lines[v1.CodeEvent]) error {
	return a.runCell(ctx, caller, in, out.Begin, out.Send)
}

func (a *api) runCode(ctx context.Context, caller sandbox.Caller, in *codeInput) (*v1.CodeOutput, error) {
	out := &v1.CodeOutput{Results: []v1.CodeResult{}}
	var stdout, stderr strings.Builder
	err := a.runCell(ctx, caller, in, func() error { return nil }, func(event v1.CodeEvent) error {
		switch event.Type {
		case interpreter.EventStdout:
			stdout.WriteString(event.Text)
		case interpreter.EventStderr:
			stderr.WriteString(event.Text)
		case interpreter.EventResult:
			out.Results = append(out.Results, *event.Result)
		case interpreter.EventException:
			out.Exception = event.Exception
		case interpreter.EventEnd:
			out.CodeEnd = *event.End
		}
		return nil
	})
	out.Stdout, out.Stderr = stdout.String(), stderr.String()
	return out, err
}

func wireCodeEvent(event interpreter.Event) v1.CodeEvent {
	out := v1.CodeEvent{Type: event.Type, Text: event.Text, Result: (*v1.CodeResult)(event.Result), Exception: (*v1.CodeException)(event.Exception)}
	if end := event.End; end != nil {
		out.End = &v1.CodeEnd{
			Status: end.Status, ContextID: end.ContextID, ExecutionCount: end.ExecutionCount,
			KernelRestarted: end.KernelRestarted, Truncated: end.Truncated,
		}
		if end.ChangedFiles != nil {
			out.End.ChangedFiles = make([]v1.CodeFileChange, len(end.ChangedFiles))
		}
		for i, change := range end.ChangedFiles {
			out.End.ChangedFiles[i] = v1.CodeFileChange(change)
		}
	}
	return out
}

func (a *api) createCodeContext(ctx context.Context, caller sandbox.Caller, in *struct {
	SandboxPath
	Body v1.CodeContextRequest
}) (v1.CodeContext, error) {
	client, err := a.svc.Interpreter(ctx, caller, in.Sandbox)
	if err != nil {
		return v1.CodeContext{}, err
	}
	made, err := client.CreateContext(ctx, in.Body.Language, in.Body.Cwd)
	return v1.CodeContext(made), err
}

func (a *api) listCodeContexts(ctx context.Context, caller sandbox.Caller, in *SandboxPath) (v1.Page[v1.CodeContext], error) {
	client, err := a.svc.Interpreter(ctx, caller, in.Sandbox)
	if err != nil {
		return v1.Page[v1.CodeContext]{}, err
	}
	contexts, err := client.Contexts(ctx)
	return v1.NewPage(contexts, "", func(c interpreter.Context) v1.CodeContext { return v1.CodeContext(c) }), err
}

type contextPath struct {
	SandboxPath
	Context string `path:"context" doc:"The context's id."`
}

func (a *api) onContext(act func(*interpreter.Client, context.Context, string) error) func(context.Context, sandbox.Caller, *contextPath) error {
	return func(ctx context.Context, caller sandbox.Caller, in *contextPath) error {
		client, err := a.svc.Interpreter(ctx, caller, in.Sandbox)
		if err != nil {
			return err
		}
		return act(client, ctx, in.Context)
	}
}
