package v1

import "time"

// MediaTypeTar is the type of a directory's content.
const MediaTypeTar = "application/x-tar"

// The types of file.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
	TypeOther     = "other"
)

// FileInfo describes a file. A symbolic link is described itself.
type FileInfo struct {
	Path       string    `json:"path" doc:"Absolute."`
	Name       string    `json:"name"`
	Type       string    `json:"type" doc:"file, directory, symlink or other."`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"The permissions, in octal." example:"0644"`
	ModifiedAt time.Time `json:"modified_at"`
	UID        int       `json:"uid"`
	GID        int       `json:"gid"`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	LinkTarget string    `json:"link_target,omitempty" doc:"The text of a symbolic link."`
	TargetType string    `json:"target_type,omitempty" doc:"The type of what a symbolic link finally leads to. Absent if it dangles."`
}

// IsDir reports whether the file is a directory, or a link to one.
func (f FileInfo) IsDir() bool { return f.Type == TypeDirectory || f.TargetType == TypeDirectory }

// MkdirRequest names a directory to make.
type MkdirRequest struct {
	Path string `json:"path" minLength:"1"`
}

// MoveRequest renames a file or directory.
type MoveRequest struct {
	From string `json:"from" minLength:"1"`
	To   string `json:"to" minLength:"1"`
}

// The types of [FileEvent]. A move is FileRenamed for the old name and FileCreated for the new.
const (
	// FileReady says that every change from here on is reported.
	FileReady   = "ready"
	FileCreated = "create"
	FileWritten = "write"
	FileRemoved = "remove"
	FileRenamed = "rename"
	FileChmod   = "chmod"
)

// FileEvent is one change in a watched directory.
type FileEvent struct {
	Type string `json:"type" doc:"ready comes first. Then: create, write, remove, rename (the old name), chmod."`
	Name string `json:"name,omitempty" doc:"Relative to the watched directory."`
}
