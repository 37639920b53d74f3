package wire

// BootListPath is the file in which a root lists what it can't hold itself, for
// the agent to put in place at boot. It has one JSON [BootEntry] on each line,
// parents first. A root with nothing to list has no such file.
const BootListPath = "/.brig-boot"

// BootEntry is a directory that the tmpfs on /run hides, or a file with
// xattrs, which gVisor can't read from EROFS.
type BootEntry struct {
	// Path is bytes, since a name need not be text.
	Path []byte `json:"path"`
	// Dir says to make the directory, with Perm, UID and GID.
	Dir  bool   `json:"dir,omitempty"`
	Perm uint16 `json:"perm,omitempty"`
	UID  uint32 `json:"uid,omitempty"`
	GID  uint32 `json:"gid,omitempty"`
	// Xattrs are set only while the file still has ModTime, in Unix seconds.
	Xattrs  map[string][]byte `json:"xattrs,omitempty"`
	ModTime int64             `json:"mod_time,omitempty"`
}
