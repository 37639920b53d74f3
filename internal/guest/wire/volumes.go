package wire

// The calls about volumes.
const (
	// OpMount takes a [Mount], which may be in place already, and is answered
	// with a reply. The host then sends a KindEnd, after which the connection
	// belongs to the mount and carries package volumewire's messages.
	OpMount Op = "volume.mount"
	// OpKeepMounts takes a list of [Mount], and unmounts every other volume.
	OpKeepMounts Op = "volume.keep"
)

// Mount places a volume in the sandbox.
type Mount struct {
	VolumeID string `json:"volume_id"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
