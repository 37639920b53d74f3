package native

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

func (a *api) volumeRoutes() {
	const one, files, binary = "/volumes/{volume}", "/volumes/{volume}/files", "application/octet-stream"
	route(a, op("createVolume", "POST /volumes", "Create a volume", status(http.StatusCreated)), a.createVolume)
	route(a, op("listVolumes", "GET /volumes", "List volumes, newest first"), a.listVolumes)
	route(a, op("getVolume", "GET "+one, "Describe a volume"), a.getVolume)
	route(a, op("updateVolume", "PATCH "+one, "Change a volume's quota"), a.updateVolume)
	action(a, op("deleteVolume", "DELETE "+one, "Delete a volume and its files", describe("Fails while a sandbox mounts it.")), a.deleteVolume)

	read := op("readVolumeFile", "GET "+files, "Read a volume's file, or a range of it", givesBytes(binary))
	read.Responses["206"] = &huma.Response{Description: "The range.", Content: bytesContent(binary)}
	raw(a, read, a.readVolumeFile)
	route(a, op("writeVolumeFile", "PUT "+files, "Write a volume's file", takesBytes(binary),
		describe("Makes its parents, and answers once the file is on disk. If the write fails, the old file is as it was.")), a.writeVolumeFile)
	action(a, op("removeVolumeFile", "DELETE "+files, "Remove a volume's file, or a directory and all in it"), a.removeVolumeFile)
	route(a, op("statVolumeFile", "GET "+files+"/stat", "Describe a volume's file"), a.statVolumeFile)
	route(a, op("listVolumeFiles", "GET "+files+"/list", "List a volume's directory"), a.listVolumeFiles)
	route(a, op("makeVolumeDirectory", "POST "+files+"/mkdir", "Make a directory and its parents in a volume, unless it exists"), a.makeVolumeDirectory)
}

// VolumePath is embedded in the input of each route under /volumes/{volume}.
type VolumePath struct {
	Volume string `path:"volume" doc:"The volume's id or name."`
}

// VolumeFileInput is a VolumePath that names one file.
type VolumeFileInput struct {
	VolumePath
	Path string `query:"path" required:"true" doc:"From the top of the volume."`
}

func (a *api) createVolume(ctx context.Context, caller sandbox.Caller, in *struct{ Body v1.CreateVolumeRequest }) (v1.Volume, error) {
	if in.Body.Snapshot != "" {
		v, err := a.svc.CreateVolumeFrom(ctx, caller, in.Body.Name, in.Body.QuotaMiB, in.Body.Snapshot)
		return wireVolume(v), err
	}
	v, err := a.svc.CreateVolume(ctx, caller, in.Body.Name, in.Body.QuotaMiB)
	return wireVolume(v), err
}

func (a *api) listVolumes(ctx context.Context, caller sandbox.Caller, in *PageQuery) (v1.Page[v1.Volume], error) {
	found, err := a.svc.Volumes(ctx, caller, sandbox.PageRequest{Limit: in.Limit, Cursor: in.Cursor})
	if err != nil {
		return v1.Page[v1.Volume]{}, err
	}
	page := v1.NewPage(found.Items, found.Next, wireVolume)
	for i, v := range found.Items {
		if page.Items[i].UsedBytes, err = a.svc.VolumeUsage(ctx, v); err != nil {
			return page, err
		}
	}
	return page, nil
}

func (a *api) getVolume(ctx context.Context, caller sandbox.Caller, in *VolumePath) (v1.Volume, error) {
	v, err := a.svc.Volume(ctx, caller, in.Volume)
	if err != nil {
		return v1.Volume{}, err
	}
	answer := wireVolume(v)
	answer.UsedBytes, err = a.svc.VolumeUsage(ctx, v)
	return answer, err
}

func (a *api) updateVolume(ctx context.Context, caller sandbox.Caller, in *struct {
	VolumePath
	Body v1.UpdateVolumeRequest
}) (v1.Volume, error) {
	if in.Body.QuotaMiB != 0 {
		if _, err := a.svc.SetVolumeQuota(ctx, caller, in.Volume, in.Body.QuotaMiB); err != nil {
			return v1.Volume{}, err
		}
	}
	return a.getVolume(ctx, caller, &in.VolumePath)
}

func (a *api) deleteVolume(ctx context.Context, caller sandbox.Caller, in *VolumePath) error {
	return a.svc.DeleteVolume(ctx, caller, in.Volume)
}

// describeVolumeFile makes a call that is answered with one file's description.
func (a *api) describeVolumeFile(ctx context.Context, caller sandbox.Caller, in VolumePath, call func(volume.Files) (volume.Entry, error)) (v1.FileInfo, error) {
	files, err := a.svc.VolumeFiles(ctx, caller, in.Volume)
	if err != nil {
		return v1.FileInfo{}, err
	}
	entry, err := call(files)
	return wireVolumeFile(entry), err
}

func (a *api) readVolumeFile(ctx context.Context, caller sandbox.Caller, in *VolumeFileInput, w http.ResponseWriter, r *http.Request) error {
	files, err := a.svc.VolumeFiles(ctx, caller, in.Volume)
	if err != nil {
		return err
	}
	file, err := files.OpenFile(in.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	part, err := httpx.ParseRange(r.Header.Get("Range"))
	if err != nil {
		return err
	}
	if _, length := part.Within(file.Size); length == 0 && r.Header.Get("Range") != "" {
		return outOfRange(file.Size)
	}
	w.Header().Set("ETag", entityTag(file.Modified, file.Size))
	httpx.MarkDownload(w.Header(), "application/octet-stream", path.Base(in.Path))
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func (a *api) writeVolumeFile(ctx context.Context, caller sandbox.Caller, in *struct {
	VolumeFileInput
	Mode string `query:"mode" pattern:"^0*[0-7]{1,3}$" patternDescription:"permissions in octal, such as 0755" doc:"The default is the old file's, or 0644."`
}) (v1.FileInfo, error) {
	var access volume.Access
	if in.Mode != "" {
		access.Mode = new(uint32(parseMode(in.Mode)))
	}
	return a.describeVolumeFile(ctx, caller, in.VolumePath, func(files volume.Files) (volume.Entry, error) {
		return files.WriteFile(in.Path, uploadOf(ctx), access, true)
	})
}

func (a *api) removeVolumeFile(ctx context.Context, caller sandbox.Caller, in *VolumeFileInput) error {
	files, err := a.svc.VolumeFiles(ctx, caller, in.Volume)
	if err != nil {
		return err
	}
	return files.Remove(in.Path)
}

func (a *api) statVolumeFile(ctx context.Context, caller sandbox.Caller, in *VolumeFileInput) (v1.FileInfo, error) {
	return a.describeVolumeFile(ctx, caller, in.VolumePath, func(files volume.Files) (volume.Entry, error) {
		return files.Stat(in.Path)
	})
}

func (a *api) listVolumeFiles(ctx context.Context, caller sandbox.Caller, in *struct {
	VolumeFileInput
	Depth int `query:"depth" minimum:"1" default:"1" doc:"How many levels to list."`
}) (v1.Page[v1.FileInfo], error) {
	files, err := a.svc.VolumeFiles(ctx, caller, in.Volume)
	if err != nil {
		return v1.Page[v1.FileInfo]{}, err
	}
	entries, err := files.List(in.Path, in.Depth)
	return v1.NewPage(entries, "", wireVolumeFile), err
}

func (a *api) makeVolumeDirectory(ctx context.Context, caller sandbox.Caller, in *struct {
	VolumePath
	Body v1.MkdirRequest
}) (v1.FileInfo, error) {
	return a.describeVolumeFile(ctx, caller, in.VolumePath, func(files volume.Files) (volume.Entry, error) {
		return files.MakeDir(in.Body.Path, volume.Access{}, true)
	})
}

func wireVolume(v sandbox.Volume) v1.Volume {
	return v1.Volume{ID: v.ID, Name: v.Name, QuotaMiB: v.QuotaMiB, Node: v.Node, CreatedAt: v.CreatedAt, Rewinds: v.Rewinds, Rewind: wireRewind(v.Rewind)}
}

// wireVolumeFile gives owners as numbers: a volume has no names for them.
func wireVolumeFile(entry volume.Entry) v1.FileInfo {
	return v1.FileInfo{
		Path: entry.Path, Name: path.Base(entry.Path), Type: entry.Type, Size: entry.Size, Mode: fmt.Sprintf("%04o", entry.Mode),
		ModifiedAt: entry.Modified, UID: int(entry.UID), GID: int(entry.GID),
		Owner: strconv.Itoa(int(entry.UID)), Group: strconv.Itoa(int(entry.GID)), LinkTarget: entry.Target,
	}
}

func requestedMounts(mounts []v1.VolumeMount) (requested []sandbox.VolumeMount) {
	for _, m := range mounts {
		requested = append(requested, sandbox.VolumeMount{Name: m.Volume, Path: m.Path, ReadOnly: m.ReadOnly})
	}
	return requested
}

func wireMounts(mounts []sandbox.VolumeMount) (answer []v1.VolumeMount) {
	for _, m := range mounts {
		answer = append(answer, v1.VolumeMount{Volume: m.Name, Path: m.Path, ReadOnly: m.ReadOnly})
	}
	return answer
}
