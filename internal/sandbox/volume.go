package sandbox

import "time"

// Volume is the catalog's record of named storage that outlives sandboxes.
type Volume struct {
	ID   string `json:"id"`
	Team string `json:"team"`
	// Name is unique within a team.
	Name     string `json:"name"`
	QuotaMiB int64  `json:"quota_mib"`
	// Node holds the volume's files. While none does, Object has them in the snapshot store.
	Node   string `json:"node"`
	Object string `json:"object,omitempty"`
	// UsedBytes is what the volume held when it last left a node.
	UsedBytes int64     `json:"used_bytes,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// VolumeNotFound reports a volume that does not exist, or that belongs to another team.
func VolumeNotFound(ref string) *Error {
	return Errorf(CodeVolumeNotFound, "volume %q was not found", ref).
		WithHint("Create it first, or list volumes to see which exist.")
}
