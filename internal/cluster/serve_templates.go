package cluster

import (
	"context"
	"io"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (m *Member) serveTemplates(routes peer.Routes, parts Parts) {
	builder, transfer := parts.Builder, parts.Transfer
	startBuild.Handle(routes, func(ctx context.Context, in buildRequest) (sandbox.Build, error) {
		// A build would be accepted, and then fail for lack of a machine.
		if err := m.checkNotDraining(); err != nil {
			return sandbox.Build{}, err
		}
		return builder.Start(ctx, in.Build, in.Spec, in.From)
	})
	cancelBuild.Handle(routes, func(ctx context.Context, in sandbox.Build) (none, error) { return none{}, builder.Cancel(ctx, in) })
	storeUpload.Handle(routes, func(ctx context.Context, in teamFile, content peer.Content) (string, error) {
		return builder.Upload(ctx, in.Team, in.Name, content)
	})
	findUpload.Handle(routes, func(ctx context.Context, in teamFile) (bool, error) { return builder.HasUpload(ctx, in.Team, in.Name) })
	collectTemplates.Handle(routes, func(ctx context.Context, _ none) (int64, error) { return builder.Collect(ctx) })
	syncPools.Handle(routes, func(ctx context.Context, _ none) (none, error) {
		builder.SyncPools(ctx)
		return none{}, nil
	})
	makeBuiltin.Handle(routes, func(ctx context.Context, name string) (sandbox.Tag, error) {
		return parts.Templates.Builtin(ctx, name, io.Discard)
	})

	diffSandbox.Handle(routes, func(ctx context.Context, in diffRequest[sandbox.Sandbox]) ([]layer.Change, error) {
		return transfer.Diff(ctx, layer.Query{From: in.From, Sandbox: &in.To, Filter: in.Filter})
	})
	diffSnapshot.Handle(routes, func(ctx context.Context, in diffRequest[sandbox.Snapshot]) ([]layer.Change, error) {
		return transfer.Diff(ctx, layer.Query{From: in.From, Snapshot: &in.To, Filter: in.Filter})
	})
	writePatch.Handle(routes, func(ctx context.Context, q layer.Query, begin func() io.Writer) error {
		return transfer.Patch(ctx, q, begin)
	})
	exportSnapshot.Handle(routes, func(ctx context.Context, in exportRequest, begin func() io.Writer) error {
		return transfer.Export(ctx, in.Snapshot, in.Memory, begin)
	})
	importSnapshot.Handle(routes, func(ctx context.Context, in teamFile, content peer.Content) (sandbox.Snapshot, error) {
		return transfer.Import(ctx, content, in.Team, in.Name, in.Memory)
	})
}
