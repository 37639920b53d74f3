package v1

import "time"

// Snapshot is a sandbox's state at one moment.
type Snapshot struct {
	ID         string    `json:"id"`
	Name       string    `json:"name,omitempty"`
	LocalName  string    `json:"local_name,omitempty" doc:"The name that only its sandbox has for it."`
	SandboxID  string    `json:"sandbox_id"`
	Kind       string    `json:"kind" doc:"checkpoint (asked for), rolling (scheduled), suspend, or origin (what a fork or copy began with)."`
	CreatedAt  time.Time `json:"created_at"`
	Generation int64     `json:"generation"`
	FilesOnly  bool      `json:"files_only" doc:"It holds no memory and no processes."`
	Runtime    string    `json:"runtime,omitempty" doc:"The runtime that can restore its memory."`
	Template   string    `json:"template"`
	CPUs       int       `json:"cpus"`
	MemoryMiB  int       `json:"memory_mib"`
	DiskMiB    int       `json:"disk_mib"`
	SizeBytes  int64     `json:"size_bytes"`
	AddedBytes int64     `json:"added_bytes" doc:"What the store grew by."`
	Stall      Seconds   `json:"stall_seconds" doc:"How long the sandbox stood still."`
	OffHost    bool      `json:"off_host" doc:"It would survive the loss of its host."`
	Damaged    bool      `json:"damaged,omitempty" doc:"Some of it had no sound copy when it was last checked."`
}

// Verification is what reading all of a snapshot found.
type Verification struct {
	SnapshotID     string `json:"snapshot_id"`
	RepairedChunks int    `json:"repaired_chunks" doc:"Chunks that were damaged on the host or in the bucket, and were replaced from the other."`
	LostChunks     int    `json:"lost_chunks" doc:"Chunks with no sound copy. The snapshot can be restored only if there are none."`
}

// CheckpointRequest asks for a snapshot.
type CheckpointRequest struct {
	Name      string `json:"name,omitempty" doc:"Unique in the team. A checkpoint with a name outlives its sandbox."`
	Local     bool   `json:"local,omitempty" doc:"Make the name the sandbox's own: others may have it too, and the checkpoint goes with its sandbox. Elsewhere than in a rollback or diff of that sandbox, it is SANDBOX@NAME."`
	FilesOnly bool   `json:"files_only,omitempty" doc:"Leave out memory: what starts from it boots afresh."`
}

// PromoteRequest names the sandbox that is to get another's state.
type PromoteRequest struct {
	Into string `json:"into,omitempty" doc:"The id or name of a sandbox with the same template. The default is the parent."`
}

// RollbackRequest names the state to go back to.
type RollbackRequest struct {
	Snapshot string `json:"snapshot" minLength:"1" doc:"The id or name of one of the sandbox's snapshots."`
}

// ForkRequest asks for copies of a sandbox.
type ForkRequest struct {
	Count   int               `json:"count,omitempty" minimum:"0" doc:"How many copies. The default is one for each name, or else 1."`
	Names   []string          `json:"names,omitempty" doc:"A name for each copy."`
	Labels  map[string]string `json:"labels,omitempty" doc:"Labels for each copy, added to its parent's."`
	Timeout Seconds           `json:"timeout_seconds,omitempty" minimum:"0" doc:"The time until each copy's deadline."`
}

// ForkResult holds the copies.
type ForkResult struct {
	Sandboxes []Sandbox `json:"sandboxes" nullable:"false"`
	Failures  []Error   `json:"failures,omitempty" doc:"One for each copy that could not be made. If none could, the request fails."`
}
