package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// CreateSandbox returns a new sandbox, once it can take a command.
func (c *Client) CreateSandbox(ctx context.Context, req v1.CreateSandboxRequest) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPost, path: route("sandboxes"), header: idempotent(ctx), body: req})
}

// GetOrCreateSandbox returns the sandbox that has the name, as it is, or else a new one made from req.
func (c *Client) GetOrCreateSandbox(ctx context.Context, name string, req v1.CreateSandboxRequest) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPut, path: route("sandboxes", name), body: req})
}

// Sandbox returns one sandbox, without waking it.
func (c *Client) Sandbox(ctx context.Context, sandbox string) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodGet, path: route("sandboxes", sandbox)})
}

// SandboxFilter selects sandboxes. The zero value selects all that have not ended.
type SandboxFilter struct {
	States   []v1.State
	Template string
	// Labels must all be present with these values.
	Labels map[string]string
}

// Sandboxes yields the sandboxes that filter selects, newest first.
func (c *Client) Sandboxes(ctx context.Context, filter SandboxFilter) iter.Seq2[v1.Sandbox, error] {
	query := queryOf("template", filter.Template)
	query["label"] = labelPairs(filter.Labels)
	for _, state := range filter.States {
		query.Add("state", string(state))
	}
	return list[v1.Sandbox](ctx, c, route("sandboxes"), query)
}

func labelPairs(labels map[string]string) (pairs []string) {
	for key, value := range labels {
		pairs = append(pairs, key+"="+value)
	}
	return pairs
}

// UpdateSandbox changes a sandbox's labels, deadline or lifecycle.
func (c *Client) UpdateSandbox(ctx context.Context, sandbox string, req v1.UpdateSandboxRequest) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPatch, path: route("sandboxes", sandbox), body: req, repeatable: true})
}

// RenameSandbox gives a sandbox another name. An empty one takes its name away.
func (c *Client) RenameSandbox(ctx context.Context, sandbox, name string) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPost, path: route("sandboxes", sandbox, "rename"), body: v1.RenameRequest{Name: name}})
}

// ExtendSandbox puts a sandbox's deadline at least timeout from now.
func (c *Client) ExtendSandbox(ctx context.Context, sandbox string, timeout time.Duration) (*v1.Sandbox, error) {
	return c.changeSandbox(ctx, sandbox, "extend", v1.ExtendRequest{Timeout: v1.SecondsOf(timeout)})
}

// PauseSandbox freezes or suspends a sandbox.
func (c *Client) PauseSandbox(ctx context.Context, sandbox string, req v1.PauseRequest) (*v1.Sandbox, error) {
	return c.changeSandbox(ctx, sandbox, "pause", req)
}

// ResumeSandbox returns once a paused sandbox can take a command.
func (c *Client) ResumeSandbox(ctx context.Context, sandbox string, req v1.ResumeRequest) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPost, path: route("sandboxes", sandbox, "resume"), body: req, repeatable: !req.Reboot})
}

func (c *Client) changeSandbox(ctx context.Context, sandbox, verb string, body any) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPost, path: route("sandboxes", sandbox, verb), body: body, repeatable: true})
}

// DeleteSandbox deletes a sandbox and its history, but for its named checkpoints.
func (c *Client) DeleteSandbox(ctx context.Context, sandbox string) error {
	return c.remove(ctx, request{path: route("sandboxes", sandbox)}, v1.CodeSandboxNotFound)
}

// remove makes r as a DELETE. A repeat that finds the thing missing has succeeded.
func (c *Client) remove(ctx context.Context, r request, missing v1.Code) error {
	r.method, r.repeatable = http.MethodDelete, true
	repeated := false
	return c.retry(ctx, r, func() error {
		resp, err := c.send(ctx, r)
		if err == nil {
			return resp.Body.Close()
		}
		if repeated && v1.CodeOf(err) == missing {
			return nil
		}
		repeated = true
		return err
	})
}

// DeleteSandboxes deletes every sandbox that has all of labels, which must not be empty, and returns their ids.
func (c *Client) DeleteSandboxes(ctx context.Context, labels map[string]string) ([]string, error) {
	var result v1.DeleteSandboxesResult
	err := c.do(ctx, request{method: http.MethodDelete, path: route("sandboxes"), query: url.Values{"label": labelPairs(labels)}, repeatable: true}, &result)
	return result.Deleted, err
}

// Events yields a sandbox's history, oldest first.
func (c *Client) Events(ctx context.Context, sandbox string) iter.Seq2[v1.Event, error] {
	return list[v1.Event](ctx, c, route("sandboxes", sandbox, "events"), nil)
}

// Metrics returns the recent readings of what a sandbox uses, oldest first.
func (c *Client) Metrics(ctx context.Context, sandbox string) ([]v1.Metric, error) {
	return Collect(list[v1.Metric](ctx, c, route("sandboxes", sandbox, "metrics"), nil))
}

// RotateToken replaces a sandbox's token and its port token, and ends the requests that the old ones have open.
func (c *Client) RotateToken(ctx context.Context, sandbox string) (*v1.Sandbox, error) {
	return call[v1.Sandbox](ctx, c, request{method: http.MethodPost, path: route("sandboxes", sandbox, "rotate-token"), repeatable: true})
}
