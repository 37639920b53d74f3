package e2b

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/brig-sandbox/brig/internal/guest/interpreter"
)

const executionKeepalive = 5 * time.Second

// interpreterRoutes are those that E2B serves from within a sandbox, on port 49999.
func interpreterRoutes() []Route {
	return []Route{
		{"POST /execute", AuthToken, (*edge).execute},
		{"POST /contexts", AuthTraffic, (*edge).createContext},
		{"GET /contexts", AuthTraffic, (*edge).listContexts},
		{"DELETE /contexts/{context}", AuthTraffic, onContext((*interpreter.Client).RemoveContext)},
		{"POST /contexts/{context}/restart", AuthTraffic, onContext((*interpreter.Client).RestartContext)},
	}
}

// forInterpreter reports whether r names the interpreter's port.
func forInterpreter(r *request) bool {
	return r.Header.Get("E2b-Sandbox-Port") == "49999" || strings.HasPrefix(r.Host, "49999-")
}

func (e *edge) interpreter(r *request) (*interpreter.Client, error) {
	return e.service.Interpreter(r.Context(), r.caller, r.sandbox.ID)
}

func (e *edge) createContext(w http.ResponseWriter, r *request) error {
	var body struct {
		Language string `json:"language"`
		Cwd      string `json:"cwd"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	client, err := e.interpreter(r)
	if err != nil {
		return err
	}
	made, err := client.CreateContext(r.Context(), body.Language, body.Cwd)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, made)
}

func (e *edge) listContexts(w http.ResponseWriter, r *request) error {
	client, err := e.interpreter(r)
	if err != nil {
		return err
	}
	contexts, err := client.Contexts(r.Context())
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, append([]interpreter.Context{}, contexts...))
}

func onContext(act func(*interpreter.Client, context.Context, string) error) func(*edge, http.ResponseWriter, *request) error {
	return func(e *edge, w http.ResponseWriter, r *request) error {
		client, err := e.interpreter(r)
		if err != nil {
			return err
		}
		return noContent(w, act(client, r.Context(), r.PathValue("context")))
	}
}

func (e *edge) execute(w http.ResponseWriter, r *request) error {
	var body struct {
		Code     string            `json:"code"`
		Context  string            `json:"context_id"`
		Language string            `json:"language"`
		Env      map[string]string `json:"env_vars"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	client, err := e.interpreter(r)
	if err != nil {
		return err
	}
	out := &executionWriter{w: w}
	defer out.close()
	cell := interpreter.Cell{Code: body.Code, Context: body.Context, Language: body.Language, Env: body.Env}
	err = client.Run(r.Context(), cell, out.begin, out.send)
	if err == nil || out.keepalive == nil {
		return err
	}
	if notRunning(err) || r.Context().Err() != nil {
		// Only a dropped connection makes a client check whether the sandbox has gone.
		panic(http.ErrAbortHandler)
	}
	_ = out.write(line{"type": "error", "name": "SandboxError", "value": describe(visible(r.Pattern, err)), "traceback": ""})
	return nil
}

// line is one line of the answer to /execute.
type line map[string]any

// executionWriter writes the answer to /execute.
type executionWriter struct {
	w         http.ResponseWriter
	keepalive *time.Timer // set once the answer has begun

	mu     sync.Mutex
	closed bool // guarded by mu, like writes to w
}

func (x *executionWriter) begin() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	markDownload(x.w.Header(), "execution.jsonl")
	x.w.Header().Set("X-Accel-Buffering", "no")
	x.keepalive = time.AfterFunc(executionKeepalive, func() { _ = x.write(line{"type": "keepalive"}) })
	return http.NewResponseController(x.w).Flush()
}

func (x *executionWriter) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed = true
	if x.keepalive != nil {
		x.keepalive.Stop()
	}
}

func (x *executionWriter) write(lines ...line) error {
	var text []byte
	for _, l := range lines {
		encoded, err := json.Marshal(l)
		if err != nil {
			return err
		}
		text = append(appendASCII(text, encoded), '\n')
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return context.Canceled
	}
	x.keepalive.Reset(executionKeepalive)
	if _, err := x.w.Write(text); err != nil {
		return err
	}
	return http.NewResponseController(x.w).Flush()
}

// appendASCII escapes all else in JSON, since the JavaScript client decodes each network chunk by itself.
func appendASCII(out, encoded []byte) []byte {
	for _, r := range string(encoded) {
		if r < utf8.RuneSelf {
			out = append(out, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func outputLine(stream, text string) line {
	return line{"type": stream, "text": text, "timestamp": time.Now().UnixNano()}
}

func (x *executionWriter) send(event interpreter.Event) error {
	switch event.Type {
	case interpreter.EventResult:
		return x.write(resultLine(*event.Result))
	case interpreter.EventException:
		return x.write(line{"type": "error", "name": event.Exception.Name, "value": event.Exception.Value, "traceback": event.Exception.Traceback})
	case interpreter.EventEnd:
		var lines []line
		if event.End.Truncated {
			lines = append(lines, outputLine("stderr", "The output was over the limit, and its end was dropped.\n"))
		}
		return x.write(append(lines, line{"type": "number_of_executions", "execution_count": event.End.ExecutionCount}, line{"type": "end_of_execution"})...)
	}
	return x.write(outputLine(event.Type, event.Text))
}

var resultFields = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
	"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
	"application/json": "json", "application/javascript": "javascript",
	interpreter.MediaTypeTable: "data", interpreter.MediaTypeChart: "chart",
}

func resultLine(result interpreter.Result) line {
	extra := map[string]json.RawMessage{}
	out := line{"type": "result", "is_main_result": result.Main, "extra": extra}
	for mediaType, form := range result.Data {
		if field, known := resultFields[mediaType]; known {
			out[field] = form
		} else {
			extra[mediaType] = form
		}
	}
	// Clients expect a string's text without the quotes that a kernel prints.
	var text string
	if json.Unmarshal(result.Data["text/plain"], &text) == nil && len(text) >= 2 && text[0] == text[len(text)-1] && (text[0] == '\'' || text[0] == '"') {
		out["text"] = text[1 : len(text)-1]
	}
	return out
}
