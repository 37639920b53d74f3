package v1

// MediaTypeArchive is the type of an exported sandbox: a tar, compressed with zstd.
const MediaTypeArchive = "application/zstd"

// MediaTypePatch is the type of a unified diff, as git writes it.
const MediaTypePatch = "text/x-diff"

// The kinds of [FileChange].
const (
	ChangeAdded    = "added"
	ChangeModified = "modified"
	ChangeDeleted  = "deleted"
)

// FileChange is one file that differs between two states of a sandbox.
type FileChange struct {
	Path   string `json:"path"`
	Change string `json:"change" doc:"added, modified or deleted."`
	Type   string `json:"type" doc:"file, directory, symlink or other. Like size and mode, it is the old one for a deleted file."`
	Size   int64  `json:"size"`
	Mode   string `json:"mode" example:"0644"`
}

// Diff lists the files that differ, sorted by path.
type Diff struct {
	Changes []FileChange `json:"changes" nullable:"false"`
}
