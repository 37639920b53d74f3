package v1

import "time"

// Volume is named storage that outlives sandboxes.
type Volume struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	QuotaMiB  int64     `json:"quota_mib"`
	UsedBytes int64     `json:"used_bytes" doc:"What counts against the quota."`
	Node      string    `json:"node,omitempty" doc:"The one host that has its files. Absent while a drain has left them in the snapshot store."`
	CreatedAt time.Time `json:"created_at"`
	Rewinds   int64     `json:"rewinds,omitempty" doc:"How often it went back to a snapshot, because its node was lost."`
	Rewind    *Rewind   `json:"rewind,omitempty" doc:"The latest of those losses."`
}

// VolumeSnapshot is a volume's files at one moment. It is deleted with its volume.
type VolumeSnapshot struct {
	ID        string    `json:"id"`
	VolumeID  string    `json:"volume_id"`
	Kind      string    `json:"kind" doc:"checkpoint (asked for), rolling (scheduled), or salvaged (what a lost node still had when it came back)."`
	CreatedAt time.Time `json:"created_at"`
	UsedBytes int64     `json:"used_bytes" doc:"What counted against the volume's quota."`
	OffHost   bool      `json:"off_host" doc:"It would survive the loss of its host."`
}

// CreateVolumeRequest describes a new volume.
type CreateVolumeRequest struct {
	Name     string `json:"name" doc:"Letters, digits, hyphens and underscores. Unique in the team. It works wherever the id does."`
	QuotaMiB int64  `json:"quota_mib,omitempty" doc:"The default is 10240, or that of the snapshot's volume."`
	Snapshot string `json:"snapshot,omitempty" doc:"The id of a volume snapshot, whose files the new volume gets."`
}

// UpdateVolumeRequest changes a volume.
type UpdateVolumeRequest struct {
	QuotaMiB int64 `json:"quota_mib,omitempty" doc:"A quota below the volume's use removes nothing, and stops its growth."`
}

// VolumeMount places a volume in a sandbox.
type VolumeMount struct {
	Volume   string `json:"volume" doc:"The volume's name or id."`
	Path     string `json:"path" doc:"Absolute. It is made if it does not exist."`
	ReadOnly bool   `json:"read_only,omitempty"`
}
