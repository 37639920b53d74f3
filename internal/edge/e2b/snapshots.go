package e2b

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// E2B's snapshots outlive their sandbox, so each is a named snapshot. NAME:TAG
// is stored as NAME.TAG, and one that the client did not name gets a made-up name.
const unnamedSnapshotPrefix = "unnamed-"

func snapshotRoutes() []Route {
	return []Route{
		{"POST /sandboxes/{id}/snapshots", AuthKey, (*edge).createSnapshot},
		{"GET /snapshots", AuthKey, (*edge).listSnapshots},
	}
}

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func describeSnapshot(snap sandbox.Snapshot) snapshotInfo {
	name, tag, _ := strings.Cut(snap.Name, ".")
	id := name + ":" + cmp.Or(tag, sandbox.DefaultTag)
	if strings.HasPrefix(name, unnamedSnapshotPrefix) {
		return snapshotInfo{SnapshotID: id, Names: []string{}}
	}
	id = snap.Team + "/" + id
	return snapshotInfo{SnapshotID: id, Names: []string{id}}
}

func (e *edge) createSnapshot(w http.ResponseWriter, r *request) error {
	var body struct {
		Name string `json:"name"`
		memoryOption
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	name := cmp.Or(control.SnapshotName(r.caller.Team, body.Name), sandbox.NewID(unnamedSnapshotPrefix))
	snap, err := e.service.ReplaceCheckpoint(r.Context(), r.caller, r.PathValue("id"), name, body.filesOnly())
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, describeSnapshot(snap))
}

func (e *edge) listSnapshots(w http.ResponseWriter, r *request) error {
	request, err := pageRequest(r)
	if err != nil {
		return err
	}
	page, err := e.service.Snapshots(r.Context(), r.caller, sandbox.SnapshotQuery{
		SandboxID: r.query.Get("sandboxID"), Name: control.SnapshotName(r.caller.Team, r.query.Get("name")), NamedOnly: true, PageRequest: request,
	})
	if err != nil {
		return err
	}
	return writePage(w, page, describeSnapshot)
}

func (e *edge) deleteSnapshot(w http.ResponseWriter, r *request) error {
	return noContent(w, e.service.DeleteSnapshot(r.Context(), r.caller, r.PathValue("id")))
}
