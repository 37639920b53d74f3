package e2b

import (
	"cmp"
	"math"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

func volumeRoutes() []Route {
	return []Route{
		{"POST /volumes", AuthKey, (*edge).createVolume},
		{"GET /volumes", AuthKey, (*edge).listVolumes},
		{"GET /volumes/{id}", AuthKey, (*edge).getVolume},
		{"DELETE /volumes/{id}", AuthKey, (*edge).deleteVolume},
		{"GET /volumecontent/{id}/dir", AuthVolumeToken, (*edge).listVolumeDir},
		{"POST /volumecontent/{id}/dir", AuthVolumeToken, (*edge).makeVolumeDir},
		{"GET /volumecontent/{id}/file", AuthVolumeToken, (*edge).readVolumeFile},
		{"PUT /volumecontent/{id}/file", AuthVolumeToken, (*edge).writeVolumeFile},
		{"GET /volumecontent/{id}/path", AuthVolumeToken, (*edge).statVolumePath},
		{"PATCH /volumecontent/{id}/path", AuthVolumeToken, (*edge).changeVolumePath},
		{"DELETE /volumecontent/{id}/path", AuthVolumeToken, (*edge).removeVolumePath},
	}
}

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

func (m volumeMount) requested() sandbox.VolumeMount {
	return sandbox.VolumeMount{Name: m.Name, Path: m.Path}
}

func describeMount(m sandbox.VolumeMount) volumeMount { return volumeMount{Name: m.Name, Path: m.Path} }

type volumeInfo struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
}

func (e *edge) createVolume(w http.ResponseWriter, r *request) error {
	var body struct {
		Name string `json:"name"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	v, err := e.service.CreateVolume(r.Context(), r.caller, body.Name, 0)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, volumeInfo{v.ID, v.Name, e.service.VolumeToken(r.caller, v)})
}

func (e *edge) getVolume(w http.ResponseWriter, r *request) error {
	v, err := e.service.Volume(r.Context(), r.caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, volumeInfo{v.ID, v.Name, e.service.VolumeToken(r.caller, v)})
}

func (e *edge) listVolumes(w http.ResponseWriter, r *request) error {
	return writeAllPages(w, func(cursor string) (sandbox.Page[sandbox.Volume], error) {
		return e.service.Volumes(r.Context(), r.caller, sandbox.PageRequest{Cursor: cursor})
	}, func(v sandbox.Volume) volumeInfo { return volumeInfo{VolumeID: v.ID, Name: v.Name} })
}

func (e *edge) deleteVolume(w http.ResponseWriter, r *request) error {
	return noContent(w, e.service.DeleteVolume(r.Context(), r.caller, r.PathValue("id")))
}

type volumeEntry struct {
	Name   string    `json:"name"`
	Path   string    `json:"path"`
	Type   string    `json:"type"`
	Size   int64     `json:"size"`
	Mode   uint32    `json:"mode"`
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  time.Time `json:"atime"`
	Mtime  time.Time `json:"mtime"`
	Ctime  time.Time `json:"ctime"`
	Target string    `json:"target,omitempty"`
}

func describeVolumeEntry(entry volume.Entry) volumeEntry {
	return volumeEntry{
		Name: path.Base(entry.Path), Path: entry.Path, Type: entry.Type, Size: entry.Size, Mode: entry.Mode, UID: entry.UID, GID: entry.GID,
		Atime: entry.Accessed, Mtime: entry.Modified, Ctime: entry.Changed, Target: entry.Target,
	}
}

func writeVolumeEntry(w http.ResponseWriter, status int, entry volume.Entry, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(w, status, describeVolumeEntry(entry))
}

// creationParameters reads the parameters of a new file or directory.
func creationParameters(r *request) (access volume.Access, force bool, err error) {
	if access.UID, err = optionalUint32(r, "uid"); err != nil {
		return access, false, err
	}
	if access.GID, err = optionalUint32(r, "gid"); err != nil {
		return access, false, err
	}
	if access.Mode, err = optionalUint32(r, "mode"); err != nil {
		return access, false, err
	}
	if force, err = strconv.ParseBool(cmp.Or(r.query.Get("force"), "false")); err != nil {
		return access, false, invalid("the parameter force must be true or false")
	}
	return access, force, nil
}

// optionalUint32 returns a query parameter, or nil if it is absent.
func optionalUint32(r *request, name string) (*uint32, error) {
	if !r.query.Has(name) {
		return nil, nil
	}
	n, err := intParameter(r, name, 0, 0, math.MaxUint32)
	return new(uint32(n)), err
}

func (*edge) listVolumeDir(w http.ResponseWriter, r *request) error {
	depth, err := intParameter(r, "depth", 1, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	entries, err := r.volume.List(r.query.Get("path"), int(depth))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, convertAll(entries, describeVolumeEntry))
}

func (*edge) makeVolumeDir(w http.ResponseWriter, r *request) error {
	access, parents, err := creationParameters(r)
	if err != nil {
		return err
	}
	entry, err := r.volume.MakeDir(r.query.Get("path"), access, parents)
	return writeVolumeEntry(w, http.StatusCreated, entry, err)
}

func (*edge) readVolumeFile(w http.ResponseWriter, r *request) error {
	file, err := r.volume.OpenFile(r.query.Get("path"))
	if err != nil {
		return err
	}
	defer file.Close()
	markDownload(w.Header(), path.Base(r.query.Get("path")))
	http.ServeContent(w, r.Request, "", time.Time{}, file)
	return nil
}

func (*edge) writeVolumeFile(w http.ResponseWriter, r *request) error {
	access, replace, err := creationParameters(r)
	if err != nil {
		return err
	}
	entry, err := r.volume.WriteFile(r.query.Get("path"), httpx.Upload(w, r.Request), access, replace)
	return writeVolumeEntry(w, http.StatusCreated, entry, err)
}

func (*edge) statVolumePath(w http.ResponseWriter, r *request) error {
	entry, err := r.volume.Stat(r.query.Get("path"))
	return writeVolumeEntry(w, http.StatusOK, entry, err)
}

func (*edge) changeVolumePath(w http.ResponseWriter, r *request) error {
	var body struct {
		Mode *uint32 `json:"mode"`
		UID  *uint32 `json:"uid"`
		GID  *uint32 `json:"gid"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	entry, err := r.volume.SetAccess(r.query.Get("path"), volume.Access(body))
	return writeVolumeEntry(w, http.StatusOK, entry, err)
}

func (*edge) removeVolumePath(w http.ResponseWriter, r *request) error {
	return noContent(w, r.volume.Remove(r.query.Get("path")))
}
