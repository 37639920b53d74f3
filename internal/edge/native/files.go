package native

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"

	"github.com/danielgtaylor/huma/v2"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) fileRoutes() {
	const files, binary = "/sandboxes/{sandbox}/files", "application/octet-stream"
	read := op("readFile", "GET "+files, "Read a file, or a range of it", givesBytes(binary))
	read.Responses["206"] = &huma.Response{Description: "The range.", Content: bytesContent(binary)}
	raw(a, read, a.readFile)
	route(a, op("writeFile", "PUT "+files, "Write a file", takesBytes(binary),
		describe("Makes its parents. If the write fails or is cut short, the old file is as it was.")), a.writeFile)
	action(a, op("removeFile", "DELETE "+files, "Remove a file, or a directory and all in it"), a.removeFile)
	route(a, op("statFile", "GET "+files+"/stat", "Describe a file"), a.statFile)
	route(a, op("listFiles", "GET "+files+"/list", "List a directory"), a.listFiles)
	route(a, op("makeDirectory", "POST "+files+"/mkdir", "Make a directory and its parents, unless it exists"), a.makeDirectory)
	route(a, op("moveFile", "POST "+files+"/move", "Rename a file or directory"), a.moveFile)
	raw(a, op("readArchive", "GET "+files+"/archive", "Read a directory as a tar", givesBytes(v1.MediaTypeTar),
		describe("Names are relative to the directory. The sandbox wrote the tar: distrust its names and links.")), a.readArchive)
	action(a, op("writeArchive", "PUT "+files+"/archive", "Unpack a tar into a directory", takesBytes(v1.MediaTypeTar),
		describe("The tar may be gzipped. Each file is replaced whole or not at all.")), a.writeArchive)
	stream(a, op("watchFiles", "GET "+files+"/watch", "Stream the changes in a directory"), a.watchFiles)
}

// FilesInput is embedded in the input of each route under /files.
type FilesInput struct {
	SandboxPath
	User string `query:"user" doc:"Who owns new files, and whose home a relative path starts at. The default is the template's user."`
}

// FileInput is a FilesInput that names one file.
type FileInput struct {
	FilesInput
	Path string `query:"path" required:"true" doc:"Absolute, or relative to the user's home."`
}

func (a *api) files(ctx context.Context, caller sandbox.Caller, in FilesInput) (agent.Files, error) {
	guest, err := a.svc.Agent(ctx, caller, in.Sandbox)
	if err != nil {
		return agent.Files{}, err
	}
	return guest.Files(in.User), nil
}

// describeFile makes a call that is answered with one file's description.
func (a *api) describeFile(ctx context.Context, caller sandbox.Caller, in FilesInput, call func(agent.Files) (agent.FileInfo, error)) (v1.FileInfo, error) {
	files, err := a.files(ctx, caller, in)
	if err != nil {
		return v1.FileInfo{}, err
	}
	info, err := call(files)
	return wireFile(info), err
}

func (a *api) readFile(ctx context.Context, caller sandbox.Caller, in *struct {
	FileInput
	Range   string `header:"Range" doc:"One range of bytes." example:"bytes=0-1023"`
	IfRange string `header:"If-Range" doc:"An ETag. If the file's is another, the answer is the whole file."`
}, w http.ResponseWriter, r *http.Request) error {
	part, err := httpx.ParseRange(in.Range)
	if err != nil {
		return err
	}
	files, err := a.files(ctx, caller, in.FilesInput)
	if err != nil {
		return err
	}
	partial := in.Range != ""
	file, err := files.Read(ctx, in.Path, part)
	if err == nil && partial && in.IfRange != "" && in.IfRange != entityTag(file.Info.ModTime, file.Info.Size) {
		file.Close()
		partial = false
		file, err = files.Read(ctx, in.Path, agent.Range{})
	}
	if err != nil {
		return err
	}
	defer file.Close()

	w.Header().Set("ETag", entityTag(file.Info.ModTime, file.Info.Size))
	if partial && file.Length == 0 {
		httpx.SetContentRange(w.Header(), 0, 0, file.Info.Size)
		return outOfRange(file.Info.Size)
	}
	httpx.MarkDownload(w.Header(), "application/octet-stream", file.Info.Name)
	return httpx.SendFile(w, r, file, partial)
}

func outOfRange(size int64) error {
	return sandbox.Errorf(codeOutOfRange, "the range is past the end of the file, which has %d bytes", size)
}

func (a *api) writeFile(ctx context.Context, caller sandbox.Caller, in *struct {
	FileInput
	Mode string `query:"mode" pattern:"^0*[1-7][0-7]{0,3}$" patternDescription:"permissions in octal, such as 0755" doc:"The default is the old file's, or 0644."`
}) (v1.FileInfo, error) {
	return a.describeFile(ctx, caller, in.FilesInput, func(files agent.Files) (agent.FileInfo, error) {
		return files.Write(ctx, in.Path, uploadOf(ctx), agent.WriteOptions{Mode: parseMode(in.Mode)})
	})
}

func (a *api) removeFile(ctx context.Context, caller sandbox.Caller, in *FileInput) error {
	files, err := a.files(ctx, caller, in.FilesInput)
	if err != nil {
		return err
	}
	return files.Remove(ctx, in.Path)
}

func (a *api) statFile(ctx context.Context, caller sandbox.Caller, in *FileInput) (v1.FileInfo, error) {
	return a.describeFile(ctx, caller, in.FilesInput, func(files agent.Files) (agent.FileInfo, error) {
		return files.Stat(ctx, in.Path)
	})
}

func (a *api) listFiles(ctx context.Context, caller sandbox.Caller, in *struct {
	FileInput
	Depth int `query:"depth" minimum:"1" default:"1" doc:"How many levels to list."`
}) (v1.Page[v1.FileInfo], error) {
	files, err := a.files(ctx, caller, in.FilesInput)
	if err != nil {
		return v1.Page[v1.FileInfo]{}, err
	}
	entries, err := files.List(ctx, in.Path, in.Depth)
	return v1.NewPage(entries, "", wireFile), err
}

func (a *api) makeDirectory(ctx context.Context, caller sandbox.Caller, in *struct {
	FilesInput
	Body v1.MkdirRequest
}) (v1.FileInfo, error) {
	return a.describeFile(ctx, caller, in.FilesInput, func(files agent.Files) (agent.FileInfo, error) {
		info, err := files.Mkdir(ctx, in.Body.Path)
		if sandbox.CodeOf(err) == sandbox.CodeAlreadyExists {
			return files.Stat(ctx, in.Body.Path)
		}
		return info, err
	})
}

func (a *api) moveFile(ctx context.Context, caller sandbox.Caller, in *struct {
	FilesInput
	Body v1.MoveRequest
}) (v1.FileInfo, error) {
	return a.describeFile(ctx, caller, in.FilesInput, func(files agent.Files) (agent.FileInfo, error) {
		return files.Move(ctx, in.Body.From, in.Body.To)
	})
}

func (a *api) readArchive(ctx context.Context, caller sandbox.Caller, in *struct {
	FileInput
	Exclude []string `query:"exclude,explode" maxItems:"100" doc:"Patterns of what need not be sent, as in a diff. A sandbox of release f4e83df sends it all the same."`
}, w http.ResponseWriter, _ *http.Request) error {
	files, err := a.files(ctx, caller, in.FilesInput)
	if err != nil {
		return err
	}
	archive, err := files.ReadTar(ctx, in.Path, in.Exclude...)
	if err != nil {
		return err
	}
	defer archive.Close()
	httpx.MarkDownload(w.Header(), v1.MediaTypeTar, path.Base(in.Path)+".tar")
	_, err = io.Copy(w, archive)
	return err
}

func (a *api) writeArchive(ctx context.Context, caller sandbox.Caller, in *FileInput) error {
	files, err := a.files(ctx, caller, in.FilesInput)
	if err != nil {
		return err
	}
	body := bufio.NewReader(uploadOf(ctx))
	magic, err := body.Peek(3)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if string(magic) != "\x1f\x8b\x08" {
		return files.WriteTar(ctx, in.Path, body)
	}
	unzipped, err := gzip.NewReader(body)
	if err == nil {
		err = files.WriteTar(ctx, in.Path, unzipped)
	}
	// Errors from the sandbox have a code, so one with none comes from the gzip reader.
	if sandbox.CodeOf(err) == sandbox.CodeInternal && ctx.Err() == nil {
		return sandbox.Errorf(sandbox.CodeInvalid, "the gzipped archive is damaged: %v", err)
	}
	return err
}

func (a *api) watchFiles(ctx context.Context, caller sandbox.Caller, in *struct {
	FileInput
	Recursive bool `query:"recursive" doc:"Watch its subdirectories too."`
}, out *lines[v1.FileEvent]) error {
	files, err := a.files(ctx, caller, in.FilesInput)
	if err != nil {
		return err
	}
	watcher, err := files.Watch(ctx, in.Path, agent.WatchOptions{Recursive: in.Recursive})
	if err != nil {
		return err
	}
	defer watcher.Close()
	if err := out.Send(v1.FileEvent{Type: v1.FileReady}); err != nil {
		return err
	}
	for {
		event, err := watcher.Next(ctx)
		if err != nil {
			return err
		}
		if err := out.Send(v1.FileEvent{Type: string(event.Type), Name: event.Name}); err != nil {
			return err
		}
	}
}

func wireFile(info agent.FileInfo) v1.FileInfo {
	file := v1.FileInfo{
		Path: info.Path, Name: info.Name, Type: fileType(info.Mode), Size: info.Size, Mode: formatMode(info.Mode),
		ModifiedAt: info.ModTime, UID: info.UID, GID: info.GID, Owner: info.Owner, Group: info.Group, LinkTarget: info.LinkTarget,
	}
	if info.ResolvedPath != "" {
		file.TargetType = fileType(info.ResolvedMode)
	}
	return file
}

func fileType(mode fs.FileMode) string {
	switch mode.Type() {
	case 0:
		return v1.TypeFile
	case fs.ModeDir:
		return v1.TypeDirectory
	case fs.ModeSymlink:
		return v1.TypeSymlink
	default:
		return v1.TypeOther
	}
}
