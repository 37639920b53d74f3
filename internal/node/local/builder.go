package local

import (
	"context"

	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template"
	"github.com/brig-sandbox/brig/internal/template/build"
)

// Builder is a [control.Builder].
type Builder struct {
	*build.Builder
	Templates *template.Store
	Node      *node.Node
}

// Start runs a waiting build in the background.
func (b Builder) Start(ctx context.Context, waiting sandbox.Build, spec sandbox.BuildSpec, from *sandbox.Sandbox) (sandbox.Build, error) {
	var running *build.Running
	if from != nil {
		running = &build.Running{Sandbox: *from, Agent: b.Node.Agent(from.ID)}
	}
	plan, err := build.NewPlan(spec, running)
	if err != nil {
		return waiting, err
	}
	return b.Builder.Start(ctx, waiting, plan)
}

// Collect deletes at once what nothing uses.
func (b Builder) Collect(ctx context.Context) (int64, error) {
	files, err := b.Templates.Collect(ctx, 0)
	if err != nil {
		return files, err
	}
	images, err := b.Templates.Digests(ctx)
	if err != nil {
		return files, err
	}
	snapshots, err := b.Node.PruneTemplates(images)
	return files + snapshots, err
}
