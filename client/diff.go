package client

import (
	"context"
	"io"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// DiffOptions says which files of which two states to compare.
type DiffOptions struct {
	// Sandbox, or else Snapshot, is the later state.
	Sandbox, Snapshot string
	// From is the snapshot to compare with. The default is the template.
	From string
	// Paths limits the diff to these files and directories. A relative one starts at the template's workdir.
	Paths []string
	// Exclude has patterns of what to leave out, such as node_modules, *.pyc or /var/cache.
	Exclude []string
}

func (o DiffOptions) request(action string, query ...string) request {
	req := request{method: http.MethodGet, path: route("sandboxes", o.Sandbox, action), query: queryOf(append(query, "from", o.From)...)}
	if o.Snapshot != "" {
		req.path = route("snapshots", o.Snapshot, action)
	}
	req.query["path"], req.query["exclude"] = o.Paths, o.Exclude
	return req
}

// Diff returns the files that differ, sorted by path.
func (c *Client) Diff(ctx context.Context, options DiffOptions) ([]v1.FileChange, error) {
	var diff v1.Diff
	err := c.do(ctx, options.request("diff"), &diff)
	return diff.Changes, err
}

// DiffSandbox returns the files that a sandbox has changed since the snapshot
// from, or since its template if from is empty.
func (c *Client) DiffSandbox(ctx context.Context, sandbox, from string) ([]v1.FileChange, error) {
	return c.Diff(ctx, DiffOptions{Sandbox: sandbox, From: from})
}

// DiffSnapshot is [Client.DiffSandbox] of the state that a snapshot holds.
func (c *Client) DiffSnapshot(ctx context.Context, snapshot, from string) ([]v1.FileChange, error) {
	return c.Diff(ctx, DiffOptions{Snapshot: snapshot, From: from})
}

// Patch streams what [Client.Diff] lists as a patch for `git apply`, in which comments name binary and large files. Unless
// dir is empty, it has only what is in that directory, and its names and the options' paths are relative to it. The reader must be closed.
func (c *Client) Patch(ctx context.Context, options DiffOptions, dir string) (io.ReadCloser, error) {
	resp, err := c.open(ctx, options.request("patch", "relative", dir))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
