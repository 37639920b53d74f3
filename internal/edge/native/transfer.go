package native

import (
	"context"
	"io"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// DiffQuery is embedded in the input of each route that compares files.
type DiffQuery struct {
	From    string   `query:"from" doc:"The id or name of the snapshot to compare with. The default is the template."`
	Paths   []string `query:"path,explode" doc:"Compare only these files and directories. A relative one starts at the template's workdir."`
	Exclude []string `query:"exclude,explode" doc:"Leave out what these patterns match, such as node_modules, *.pyc or /var/cache."`
}

func (q DiffQuery) filter() layer.Filter { return layer.Filter{Paths: q.Paths, Exclude: q.Exclude} }

// PatchQuery is embedded in the input of each route that answers with a patch.
type PatchQuery struct {
	DiffQuery
	Relative string `query:"relative" doc:"Compare only this directory, and write names, and read paths, relative to it. The default is the root."`
}

func (a *api) patch(ctx context.Context, caller sandbox.Caller, q PatchQuery, to control.Source, w http.ResponseWriter) error {
	filter := q.filter()
	filter.Dir = q.Relative
	return a.svc.Patch(ctx, caller, q.From, to, filter, func() io.Writer {
		httpx.MarkDownload(w.Header(), v1.MediaTypePatch, to.Sandbox+to.Snapshot+".patch")
		return w
	})
}

// ExportQuery is embedded in the input of each route that answers with an archive.
type ExportQuery struct {
	Memory bool `query:"memory" doc:"Add memory and processes. This needs an admin key."`
}

func (a *api) transferRoutes() {
	route(a, op("diffSandbox", "GET /sandboxes/{sandbox}/diff", "List the files that a sandbox has changed"),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			SandboxPath
			DiffQuery
		}) (v1.Diff, error) {
			return wireDiff(a.svc.Diff(ctx, caller, in.From, control.Source{Sandbox: in.Sandbox}, in.filter()))
		})
	route(a, op("diffSnapshot", "GET /snapshots/{snapshot}/diff", "List the files that had changed at a snapshot"),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			SnapshotPath
			DiffQuery
		}) (v1.Diff, error) {
			return wireDiff(a.svc.Diff(ctx, caller, in.From, control.Source{Snapshot: in.Snapshot}, in.filter()))
		})
	raw(a, op("readSandboxPatch", "GET /sandboxes/{sandbox}/patch", "Read what a sandbox has changed as a unified diff", givesBytes(v1.MediaTypePatch)),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			SandboxPath
			PatchQuery
		}, w http.ResponseWriter, _ *http.Request) error {
			return a.patch(ctx, caller, in.PatchQuery, control.Source{Sandbox: in.Sandbox}, w)
		})
	raw(a, op("readSnapshotPatch", "GET /snapshots/{snapshot}/patch", "Read what had changed at a snapshot as a unified diff", givesBytes(v1.MediaTypePatch)),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			SnapshotPath
			PatchQuery
		}, w http.ResponseWriter, _ *http.Request) error {
			return a.patch(ctx, caller, in.PatchQuery, control.Source{Snapshot: in.Snapshot}, w)
		})
	raw(a, op("exportSandbox", "GET /sandboxes/{sandbox}/export", "Read a sandbox and its template as an archive", givesBytes(v1.MediaTypeArchive)),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			SandboxPath
			ExportQuery
		}, w http.ResponseWriter, _ *http.Request) error {
			return a.svc.Export(ctx, caller, control.Source{Sandbox: in.Sandbox}, in.Memory, archiveDownload(w, in.Sandbox))
		})
	raw(a, op("exportSnapshot", "GET /snapshots/{snapshot}/export", "Read a snapshot and its template as an archive", givesBytes(v1.MediaTypeArchive)),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			SnapshotPath
			ExportQuery
		}, w http.ResponseWriter, _ *http.Request) error {
			return a.svc.Export(ctx, caller, control.Source{Snapshot: in.Snapshot}, in.Memory, archiveDownload(w, in.Snapshot))
		})
	route(a, op("importSnapshot", "POST /snapshots/import", "Store an archive as a named snapshot", takesBytes(v1.MediaTypeArchive),
		status(http.StatusCreated), describe("Create sandboxes from the snapshot, and delete it when it is no longer needed.")),
		func(ctx context.Context, caller sandbox.Caller, in *struct {
			Name   string `query:"name" doc:"The snapshot's name. The default is its id."`
			Memory bool   `query:"memory" doc:"Take the archive's memory too. This needs an admin key, and an archive that you trust."`
		}) (v1.Snapshot, error) {
			snap, err := a.svc.Import(ctx, caller, uploadOf(ctx), in.Name, in.Memory)
			return wireSnapshot(snap), err
		})
}

// archiveDownload returns a function that begins the answer. Control calls it once only the transfer can fail.
func archiveDownload(w http.ResponseWriter, name string) func() io.Writer {
	return func() io.Writer {
		httpx.MarkDownload(w.Header(), v1.MediaTypeArchive, name+".brig")
		return w
	}
}

func wireDiff(changes []layer.Change, err error) (v1.Diff, error) {
	diff := v1.Diff{Changes: make([]v1.FileChange, len(changes))}
	for i, change := range changes {
		file := change.After
		if change.Kind == layer.Deleted {
			file = change.Before
		}
		diff.Changes[i] = v1.FileChange{Path: change.Path, Change: string(change.Kind), Type: fileType(file.Mode), Mode: formatMode(file.Mode)}
		if file.Mode.IsRegular() {
			diff.Changes[i].Size = file.Size
		}
	}
	return diff, err
}
