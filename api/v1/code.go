package v1

import "encoding/json"

// CodeRequest runs a cell in a sandbox's code interpreter.
type CodeRequest struct {
	Code     string            `json:"code"`
	Language string            `json:"language,omitempty" doc:"Use this language's default context. The default is python."`
	Context  string            `json:"context,omitempty" doc:"The id of a context, in place of language."`
	Env      map[string]string `json:"env,omitempty" doc:"Variables for this cell alone."`
	Timeout  Seconds           `json:"timeout_seconds,omitempty" minimum:"0" doc:"Interrupt the cell after this long. 0 is never."`
}

// CodeResult is a value that a cell showed.
type CodeResult struct {
	Main bool                       `json:"main" doc:"Whether it is the value of the cell's last expression."`
	Data map[string]json.RawMessage `json:"data" doc:"Its forms by media type. Images are in base64."`
}

// Text returns a form of the result that is a string, or "".
func (r CodeResult) Text(mediaType string) string {
	var text string
	_ = json.Unmarshal(r.Data[mediaType], &text)
	return text
}

// CodeException is an error that a cell raised.
type CodeException struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// CodeFileChange is a file that a cell changed.
type CodeFileChange struct {
	Path   string `json:"path"`
	Change string `json:"change" doc:"created, modified or removed."`
}

// The ways in which a cell ends.
const (
	CellOK          = "ok"
	CellError       = "error"
	CellInterrupted = "interrupted"
	CellTimeout     = "timeout"
	CellKernelDied  = "kernel_died"
)

// CodeEnd is how a cell ended.
type CodeEnd struct {
	Status          string           `json:"status" doc:"ok, error, interrupted, timeout or kernel_died."`
	ContextID       string           `json:"context_id"`
	ExecutionCount  int              `json:"execution_count"`
	KernelRestarted bool             `json:"kernel_restarted,omitempty" doc:"The context has lost its variables."`
	Truncated       bool             `json:"truncated,omitempty" doc:"Output past the limit was dropped."`
	ChangedFiles    []CodeFileChange `json:"changed_files,omitzero" doc:"Under the context's directory. Absent if that holds too many files to compare."`
}

// CodeEvent is one line of a streamed cell.
type CodeEvent struct {
	Type      string         `json:"type" doc:"stdout, stderr, result, exception or end. The end is the last."`
	Text      string         `json:"text,omitempty"`
	Result    *CodeResult    `json:"result,omitempty"`
	Exception *CodeException `json:"exception,omitempty"`
	End       *CodeEnd       `json:"end,omitempty"`
}

// CodeOutput is all that a cell did.
type CodeOutput struct {
	CodeEnd
	Stdout    string         `json:"stdout"`
	Stderr    string         `json:"stderr"`
	Results   []CodeResult   `json:"results"`
	Exception *CodeException `json:"exception,omitempty"`
}

// Text returns the plain text of the cell's last expression, or "".
func (o CodeOutput) Text() string {
	for _, result := range o.Results {
		if result.Main {
			return result.Text("text/plain")
		}
	}
	return ""
}

// CodeContextRequest creates a context.
type CodeContextRequest struct {
	Language string `json:"language,omitempty" doc:"The default is python."`
	Cwd      string `json:"cwd,omitempty" doc:"The default is /home/user."`
}

// CodeContext is a kernel with variables of its own.
type CodeContext struct {
	ID       string `json:"id" doc:"A language's default context has the language as its id."`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}
