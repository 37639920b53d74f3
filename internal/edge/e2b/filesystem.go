package e2b

import (
	"context"
	"io/fs"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/brig-sandbox/brig/api/envd/filesystempb"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// metadataXattr starts the names of the extended attributes that hold a file's metadata.
const metadataXattr = "user.e2b."

// filesystemService is E2B's filesystem.Filesystem, on the agent's files.
type filesystemService struct{}

func filesOf(ctx context.Context) agent.Files {
	call := callOf(ctx)
	return call.agent.Files(call.user)
}

func (filesystemService) Stat(ctx context.Context, in *filesystempb.StatRequest) (*filesystempb.StatResponse, error) {
	info, err := filesOf(ctx).Stat(ctx, in.Path)
	return &filesystempb.StatResponse{Entry: entryInfo(info)}, err
}

func (filesystemService) ListDir(ctx context.Context, in *filesystempb.ListDirRequest) (*filesystempb.ListDirResponse, error) {
	infos, err := filesOf(ctx).List(ctx, in.Path, int(in.Depth))
	list := &filesystempb.ListDirResponse{}
	for _, info := range infos {
		list.Entries = append(list.Entries, entryInfo(info))
	}
	return list, err
}

func (filesystemService) MakeDir(ctx context.Context, in *filesystempb.MakeDirRequest) (*filesystempb.MakeDirResponse, error) {
	info, err := filesOf(ctx).Mkdir(ctx, in.Path)
	return &filesystempb.MakeDirResponse{Entry: entryInfo(info)}, err
}

func (filesystemService) Move(ctx context.Context, in *filesystempb.MoveRequest) (*filesystempb.MoveResponse, error) {
	info, err := filesOf(ctx).Move(ctx, in.Source, in.Destination)
	return &filesystempb.MoveResponse{Entry: entryInfo(info)}, err
}

func (filesystemService) Remove(ctx context.Context, in *filesystempb.RemoveRequest) (*filesystempb.RemoveResponse, error) {
	err := filesOf(ctx).Remove(ctx, in.Path)
	if sandbox.CodeOf(err) == sandbox.CodeFileNotFound {
		err = nil
	}
	return &filesystempb.RemoveResponse{}, err
}

// entryInfo describes a file as E2B does: a link has the type and mode of what it leads to.
func entryInfo(info agent.FileInfo) *filesystempb.EntryInfo {
	entry := &filesystempb.EntryInfo{
		Name: info.Name, Path: info.Path, Size: info.Size, Type: filesystempb.FileType_FILE_TYPE_FILE,
		Mode: uint32(info.Mode.Perm()), Permissions: info.Mode.String(), Owner: info.Owner, Group: info.Group,
		ModifiedTime: timestamppb.New(info.ModTime), Metadata: fileMetadata(info),
	}
	mode := info.Mode
	if info.ResolvedPath != "" {
		mode = info.ResolvedMode
		entry.Mode, entry.SymlinkTarget = uint32(mode.Perm()), &info.ResolvedPath
	}
	switch {
	case mode.IsDir():
		entry.Type = filesystempb.FileType_FILE_TYPE_DIRECTORY
	case mode&fs.ModeSymlink != 0:
		entry.Type, entry.SymlinkTarget = filesystempb.FileType_FILE_TYPE_SYMLINK, &info.LinkTarget
	}
	if !entry.ModifiedTime.IsValid() {
		entry.ModifiedTime = &timestamppb.Timestamp{}
	}
	return entry
}

func fileMetadata(info agent.FileInfo) map[string]string {
	metadata := map[string]string{}
	for name, value := range info.Xattrs {
		if key, ok := strings.CutPrefix(name, metadataXattr); ok {
			metadata[key] = value
		}
	}
	return metadata
}
