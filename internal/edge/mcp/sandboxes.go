package mcp

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

// maxListed is how many sandboxes or checkpoints a result names.
const maxListed = 100

func (t tools) addSandboxTools() {
	add(t, "create_sandbox", adds, "Create a Linux sandbox. The default has bash, Python, Node.js, git, curl, a C compiler and sudo.", t.createSandbox)
	add(t, "list_sandboxes", reads, "List the sandboxes, newest first.", t.listSandboxes)
	add(t, "delete_sandbox", changes, "Delete a sandbox, its files and its unnamed checkpoints.", t.deleteSandbox)
	add(t, "checkpoint", adds, "Save a sandbox's files, memory and processes, to roll back to later.", t.checkpoint)
	add(t, "list_checkpoints", reads, "List the checkpoints and automatic snapshots that a sandbox can roll back to, newest first.", t.listCheckpoints)
	add(t, "rollback", changes, "Put a sandbox's files, memory and processes back as they were at a checkpoint.", t.rollback)
	add(t, "fork", adds, "Copy a sandbox, with its running processes, to try several things at once.", t.fork)
	add(t, "port_url", reads, "Get the address at which a browser reaches an HTTP server that runs in a sandbox.", t.portURL)
}

func describe(sb v1.Sandbox) string {
	line := sb.ID
	if sb.Name != "" {
		line += " named " + sb.Name
	}
	return fmt.Sprintf("%s: %s, template %s, %d CPUs, %d MiB", line, sb.State, sb.Template, sb.CPUs, sb.MemoryMiB)
}

// listing writes one line for each of items, up to maxListed.
func listing[T any](items iter.Seq2[T, error], line func(T) string) ([]sdk.Content, error) {
	var lines []string
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		if len(lines) == maxListed {
			lines = append(lines, "[cut: older ones are left out]")
			break
		}
		lines = append(lines, line(item))
	}
	return text("%s", cmp.Or(strings.Join(lines, "\n"), "There are none.")), nil
}

func (t tools) createSandbox(ctx context.Context, in struct {
	Name       string            `json:"name,omitempty" jsonschema:"works in place of the id; if a sandbox has this name, it is returned as it is"`
	Template   string            `json:"template,omitempty" jsonschema:"the default is base; code-interpreter-v1 adds pandas, matplotlib and run_code"`
	Checkpoint string            `json:"checkpoint,omitempty" jsonschema:"a checkpoint's id or name, to start from in place of a template"`
	CPUs       int               `json:"cpus,omitempty"`
	MemoryMiB  int               `json:"memory_mib,omitempty"`
	Env        map[string]string `json:"env,omitempty" jsonschema:"variables for every command"`
	Timeout    v1.Seconds        `json:"timeout_seconds,omitempty" jsonschema:"end the sandbox after this long; the default is never"`
}) (_ []sdk.Content, err error) {
	request := v1.CreateSandboxRequest{
		Template: in.Template, Snapshot: in.Checkpoint, Size: v1.Size{CPUs: in.CPUs, MemoryMiB: in.MemoryMiB},
		Env: in.Env, Timeout: in.Timeout, Labels: map[string]string{"created_by": "mcp"},
	}
	var sb *v1.Sandbox
	if in.Name == "" {
		sb, err = t.client.CreateSandbox(ctx, request)
	} else {
		sb, err = t.client.GetOrCreateSandbox(ctx, in.Name, request)
	}
	if err != nil {
		return nil, err
	}
	return text("%s", describe(*sb)), nil
}

func (t tools) listSandboxes(ctx context.Context, _ struct{}) ([]sdk.Content, error) {
	return listing(t.client.Sandboxes(ctx, client.SandboxFilter{}), describe)
}

func (t tools) deleteSandbox(ctx context.Context, in target) ([]sdk.Content, error) {
	if err := t.client.DeleteSandbox(ctx, in.Sandbox); err != nil {
		return nil, err
	}
	return text("Deleted %s.", in.Sandbox), nil
}

func describeSnapshot(s v1.Snapshot) string {
	line := s.ID
	if s.Name != "" {
		line += " named " + s.Name
	}
	return fmt.Sprintf("%s: %s, taken %s", line, s.Kind, s.CreatedAt.UTC().Format(time.RFC3339))
}

func (t tools) checkpoint(ctx context.Context, in struct {
	target
	Name string `json:"name,omitempty" jsonschema:"unique among all checkpoints; one with a name outlives its sandbox"`
}) ([]sdk.Content, error) {
	snapshot, err := t.client.Checkpoint(ctx, in.Sandbox, v1.CheckpointRequest{Name: in.Name})
	if err != nil {
		return nil, err
	}
	return text("%s", describeSnapshot(*snapshot)), nil
}

func (t tools) listCheckpoints(ctx context.Context, in target) ([]sdk.Content, error) {
	sb, err := t.client.Sandbox(ctx, in.Sandbox)
	if err != nil {
		return nil, err
	}
	return listing(t.client.Snapshots(ctx, client.SnapshotFilter{Sandbox: sb.ID}), describeSnapshot)
}

func (t tools) rollback(ctx context.Context, in struct {
	target
	Checkpoint string `json:"checkpoint" jsonschema:"the checkpoint's id or name"`
}) ([]sdk.Content, error) {
	sb, err := t.client.Rollback(ctx, in.Sandbox, in.Checkpoint)
	if err != nil {
		return nil, err
	}
	if sb.Rewind != nil && sb.Rewind.ProcessesLost {
		return text("The files of %s are back at %s. Its processes could not be restored.", in.Sandbox, in.Checkpoint), nil
	}
	return text("%s is back at %s.", in.Sandbox, in.Checkpoint), nil
}

func (t tools) fork(ctx context.Context, in struct {
	target
	Count int `json:"count,omitempty" jsonschema:"how many copies, from 1 to 100"`
}) (content []sdk.Content, err error) {
	copies, err := t.client.Fork(ctx, in.Sandbox, v1.ForkRequest{Count: in.Count})
	for _, sb := range copies {
		content = append(content, text("%s", describe(sb))...)
	}
	return content, err
}

func (t tools) portURL(ctx context.Context, in struct {
	target
	Port int `json:"port"`
}) ([]sdk.Content, error) {
	port, err := t.client.Port(ctx, in.Sandbox, in.Port)
	if err != nil {
		return nil, err
	}
	if port.Token == "" {
		return text("%s", port.URL), nil
	}
	return text("%s/?%s=%s\nThe token opens all of this sandbox's ports. A program can send it in the %s header instead.",
		strings.TrimSuffix(port.URL, "/"), v1.PortTokenParameter, port.Token, v1.HeaderPortToken), nil
}
