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
	// FromSnapshot is set if Object is a [VolumeSnapshot]'s.
	FromSnapshot bool `json:"from_snapshot,omitempty"`
	// Rewinds counts the times that it went back to a snapshot, and Rewind is the latest.
	Rewinds int64   `json:"rewinds,omitempty"`
	Rewind  *Rewind `json:"rewind,omitempty"`
	// UsedBytes is what the volume held when it last left a node.
	UsedBytes int64     `json:"used_bytes,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// SnapshotSalvaged is the kind of a [VolumeSnapshot] of the files that a lost node still had when it came back.
const SnapshotSalvaged SnapshotKind = "salvaged"

// VolumeSnapshot is the catalog's record of a volume's files at one moment. It is deleted with its volume.
type VolumeSnapshot struct {
	// ID is also the key of the content in the snapshot store.
	ID       string `json:"id"`
	Team     string `json:"team"`
	VolumeID string `json:"volume_id"`
	// Kind is [SnapshotCheckpoint], [SnapshotRolling] or [SnapshotSalvaged].
	Kind      SnapshotKind `json:"kind"`
	CreatedAt time.Time    `json:"created_at"`
	// UsedBytes is what counted against the volume's quota.
	UsedBytes int64 `json:"used_bytes"`
	OffHost   bool  `json:"off_host,omitempty"`
}

// VolumeNotFound reports a volume that does not exist, or that belongs to another team.
func VolumeNotFound(ref string) *Error {
	return Errorf(CodeVolumeNotFound, "volume %q was not found", ref).
		WithHint("Create it first, or list volumes to see which exist.")
}
