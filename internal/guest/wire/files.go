package wire

import (
	"io/fs"
	"time"
)

const (
	// MaxPath bounds a path and the target of a link.
	MaxPath = 4096
	// MaxDeepPath bounds a path in a scan or a layer, which may be longer than a system call takes.
	MaxDeepPath = 1<<16 - 1
	// MaxHoleBytes bounds the holes of sparse files in one transfer, where they travel as zeros.
	MaxHoleBytes = 16 << 30
	// MaxListEntries bounds a listing.
	MaxListEntries = 200_000
	// MaxScanEntries bounds a scan, and the paths of a pack.
	MaxScanEntries = 5_000_000
)

// Path names a file as a user would. A relative path, or one that begins with
// "~", is in the user's home; an empty one is the working directory.
type Path struct {
	User string `json:"user,omitempty"`
	Path string `json:"path"`
}

// FileInfo describes a file. A symbolic link is described itself.
type FileInfo struct {
	// Path is absolute, and Name its last element.
	Path    string      `json:"path"`
	Name    string      `json:"name"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	ModTime time.Time   `json:"mod_time"`
	UID     int         `json:"uid"`
	GID     int         `json:"gid"`
	// Owner and Group are names, or numbers where the sandbox has no name.
	Owner string `json:"owner"`
	Group string `json:"group"`
	// LinkTarget is the text of a symbolic link. Unless the link dangles,
	// ResolvedPath is the file that it finally leads to and ResolvedMode that file's mode.
	LinkTarget   string      `json:"link_target,omitempty"`
	ResolvedPath string      `json:"resolved_path,omitempty"`
	ResolvedMode fs.FileMode `json:"resolved_mode,omitempty"`
	// Xattrs are the extended attributes whose names begin with "user.".
	Xattrs map[string]string `json:"xattrs,omitempty"`
}

// Range is a part of a file. The zero value is all of it.
type Range struct {
	// Offset counts from the end if it is negative. Past the end, the range is empty.
	Offset int64 `json:"offset,omitempty"`
	// Length is the most to read. Zero is up to the end.
	Length int64 `json:"length,omitempty"`
}

// Within returns the bytes that r covers in a file of the given size.
func (r Range) Within(size int64) (offset, length int64) {
	offset = min(r.Offset, size)
	if offset < 0 {
		offset = max(size+offset, 0)
	}
	length = size - offset
	if r.Length > 0 {
		length = min(length, r.Length)
	}
	return offset, length
}

// Read reads a regular file.
type Read struct {
	Path
	Range
}

// ReadResult says which bytes follow.
type ReadResult struct {
	Info   FileInfo `json:"info"`
	Offset int64    `json:"offset"`
	Length int64    `json:"length"`
}

// XattrChange changes the "user." extended attributes of a file.
type XattrChange struct {
	// ClearPrefix first removes the attributes whose names begin with it.
	ClearPrefix string            `json:"clear_prefix,omitempty"`
	Set         map[string]string `json:"set,omitempty"`
}

// WriteOptions are the metadata of a written file.
type WriteOptions struct {
	// Mode is the permission bits. Zero keeps the old file's, or gives 0644.
	Mode fs.FileMode `json:"mode,omitempty"`
	// Xattrs is applied over the old file's attributes.
	Xattrs XattrChange `json:"xattrs,omitzero"`
}

// ReadTar asks for a file, or for what a directory holds, as a tar.
type ReadTar struct {
	Path
	// Exclude has patterns for paths that start at the directory. An agent of release f4e83df ignores it.
	Exclude []string `json:"exclude,omitempty"`
}

// Write replaces a file.
type Write struct {
	Path
	WriteOptions
}

// List lists a directory down to Depth levels.
type List struct {
	Path
	Depth int `json:"depth"`
}

// Move renames a file.
type Move struct {
	Path
	To string `json:"to"`
}

// Xattrs changes a file's extended attributes.
type Xattrs struct {
	Path
	XattrChange
}

// WatchOptions say what a watcher reports.
type WatchOptions struct {
	Recursive bool `json:"recursive,omitempty"`
	// Entries adds to each event the file's metadata, if it still exists.
	Entries bool `json:"entries,omitempty"`
}

// Watch creates a watcher of a directory. A second one with the same ID creates nothing.
type Watch struct {
	Path
	WatchOptions
	ID string `json:"id"`
	// Keep makes the watcher last until it is removed. Otherwise it also ends
	// when nobody has polled it for a while.
	Keep bool `json:"keep,omitempty"`
}

// Poll fetches a watcher's events.
type Poll struct {
	ID string `json:"id"`
	// Token identifies the poll. A repeat of the latest one gets the same events.
	Token string `json:"token,omitempty"`
	// Wait blocks until there is an event.
	Wait bool `json:"wait,omitempty"`
}

// PollResult answers a [Poll].
type PollResult struct {
	Events []FileEvent `json:"events,omitempty"`
	// More is set if further events are waiting.
	More bool `json:"more,omitempty"`
}

// FileEventType is what happened to a file.
type FileEventType string

// The kinds of event. A move is FileRenamed for the old name and FileCreated for the new.
const (
	FileCreated FileEventType = "create"
	FileWritten FileEventType = "write"
	FileRemoved FileEventType = "remove"
	FileRenamed FileEventType = "rename"
	FileChmod   FileEventType = "chmod"
)

// FileEvent is one change in a watched directory.
type FileEvent struct {
	Type FileEventType `json:"type"`
	// Name is relative to the watched directory.
	Name  string    `json:"name"`
	Entry *FileInfo `json:"entry,omitempty"`
}
