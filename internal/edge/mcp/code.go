package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

const maxImages = 8

func (t tools) addCodeTools() {
	add(t, "run_code", changes, "Run code in a notebook kernel, and return its output, its value and its charts. Variables last across calls. "+
		"The sandbox must come from the template code-interpreter-v1, or another that has kernels.", t.runCode)
}

func (t tools) runCode(ctx context.Context, in struct {
	target
	Code     string     `json:"code"`
	Language string     `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript or bash"`
	Timeout  v1.Seconds `json:"timeout_seconds,omitempty" jsonschema:"interrupt it after this long, which keeps the variables; the default is 50"`
}) ([]sdk.Content, error) {
	var record cell
	for event, err := range t.client.StreamCode(ctx, in.Sandbox, v1.CodeRequest{Code: in.Code, Language: in.Language, Timeout: cmp.Or(in.Timeout, defaultWait)}) {
		if err != nil {
			return nil, err
		}
		record.add(event)
	}
	return record.content(), nil
}

// cell gathers what a cell did.
type cell struct {
	stdout, stderr, values, failure excerpt
	images                          []sdk.Content
	imagesSeen                      int
	end                             v1.CodeEnd
}

func (c *cell) add(event v1.CodeEvent) {
	switch {
	case event.End != nil:
		c.end = *event.End
	case event.Exception != nil:
		fmt.Fprintf(&c.failure, "%s: %s\n%s\n", event.Exception.Name, event.Exception.Value, event.Exception.Traceback)
	case event.Result != nil:
		c.addResult(*event.Result)
	case event.Type == v1.EventStderr:
		_, _ = io.WriteString(&c.stderr, event.Text)
	default:
		_, _ = io.WriteString(&c.stdout, event.Text)
	}
}

func (c *cell) addResult(result v1.CodeResult) {
	for _, kind := range imageTypes {
		if data, err := base64.StdEncoding.DecodeString(result.Text(kind)); err == nil && len(data) > 0 {
			c.imagesSeen++
			if c.imagesSeen <= maxImages {
				c.images = append(c.images, image(kind, data)...)
			}
			return
		}
	}
	forms := "[cut: a result of type " + strings.Join(slices.Sorted(maps.Keys(result.Data)), ", ") + "]"
	fmt.Fprintln(&c.values, cmp.Or(result.Text("text/markdown"), result.Text("text/plain"), forms))
}

func (c *cell) content() []sdk.Content {
	status := c.end.Status
	if c.end.KernelRestarted {
		status += "; the kernel was restarted, and has lost its variables"
	}
	if c.end.Truncated {
		status += "\n[cut: the cell's later output was dropped]"
	}
	if c.imagesSeen > maxImages {
		status += fmt.Sprintf("\n[cut: only the first %d of %d images follow]", maxImages, c.imagesSeen)
	}
	var files excerpt
	for _, file := range c.end.ChangedFiles {
		fmt.Fprintln(&files, file.Change, file.Path)
	}
	return append(text("%s", status+c.stdout.section("stdout")+c.stderr.section("stderr")+
		c.values.section("result")+c.failure.section("error")+files.section("changed files")), c.images...)
}
