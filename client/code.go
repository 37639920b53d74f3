package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

func codeRoute(sandbox string, rest ...string) string {
	return route(append([]string{"sandboxes", sandbox, "code"}, rest...)...)
}

// RunCode runs a cell in a sandbox's code interpreter. An error in the code is
// part of the output. The end of ctx interrupts the cell.
func (c *Client) RunCode(ctx context.Context, sandbox string, req v1.CodeRequest) (*v1.CodeOutput, error) {
	return call[v1.CodeOutput](ctx, c, request{method: http.MethodPost, path: codeRoute(sandbox), body: req})
}

// StreamCode runs a cell and yields what it does. The last item is the end, or
// an error. Leaving the loop interrupts the cell.
func (c *Client) StreamCode(ctx context.Context, sandbox string, req v1.CodeRequest) iter.Seq2[v1.CodeEvent, error] {
	return func(yield func(v1.CodeEvent, error) bool) {
		stream, err := openLines[v1.CodeEvent](ctx, c, request{method: http.MethodPost, path: codeRoute(sandbox, "stream"), body: req})
		if err != nil {
			yield(v1.CodeEvent{}, err)
			return
		}
		defer stream.close()
		for {
			event, err := stream.next(ctx)
			if errors.Is(err, io.EOF) {
				err = c.connectionError(ctx, io.ErrUnexpectedEOF)
			}
			if !yield(event, err) || err != nil || event.End != nil {
				return
			}
		}
	}
}

// CreateCodeContext starts a kernel with variables of its own.
func (c *Client) CreateCodeContext(ctx context.Context, sandbox string, req v1.CodeContextRequest) (*v1.CodeContext, error) {
	return call[v1.CodeContext](ctx, c, request{method: http.MethodPost, path: codeRoute(sandbox, "contexts"), body: req})
}

// CodeContexts returns the interpreter's contexts, oldest first.
func (c *Client) CodeContexts(ctx context.Context, sandbox string) ([]v1.CodeContext, error) {
	return Collect(list[v1.CodeContext](ctx, c, codeRoute(sandbox, "contexts"), nil))
}

// DeleteCodeContext ends a context and its kernel.
func (c *Client) DeleteCodeContext(ctx context.Context, sandbox, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: codeRoute(sandbox, "contexts", id)}, nil)
}

// RestartCodeContext gives a context a new kernel, with no variables.
func (c *Client) RestartCodeContext(ctx context.Context, sandbox, id string) error {
	return c.do(ctx, request{method: http.MethodPost, path: codeRoute(sandbox, "contexts", id, "restart")}, nil)
}

// InterruptCodeContext stops the cell that a context runs, and keeps its variables.
func (c *Client) InterruptCodeContext(ctx context.Context, sandbox, id string) error {
	return c.do(ctx, request{method: http.MethodPost, path: codeRoute(sandbox, "contexts", id, "interrupt")}, nil)
}
