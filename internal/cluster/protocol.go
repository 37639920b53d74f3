// Package cluster makes many hosts into the one node that control expects.
//
// The catalog names one node for each sandbox and volume. A [Router], on each
// replica of the control plane, sends calls there, and places what is new. A
// [Member] answers them on each node. One router at a time also acts as steward:
// it takes sandboxes from the nodes that are lost or leaving. tenure.go says why
// a sandbox never has two copies at work.
package cluster

import (
	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// Report is what a node says of itself in its lease.
type Report struct {
	Address string           `json:"address"`
	Info    sandbox.NodeInfo `json:"info"`
	// Serving is false while the node starts, stops or is cut off.
	Serving bool `json:"serving"`
	// Leaving asks for the node's sandboxes to be given to others.
	Leaving bool `json:"leaving,omitempty"`
}

// none is the argument or result of a call that has none.
type none struct{}

// about is an argument that concerns one sandbox or volume.
type about[T any] struct {
	ID   string
	With T
}

type transition struct {
	Sandbox sandbox.Sandbox
	Changed bool
}

type forked struct {
	Sandbox sandbox.Sandbox
	Failure *peer.Failure
}

type buildOrder struct {
	Build sandbox.Build
	Spec  sandbox.BuildSpec
	From  *sandbox.Sandbox
}

type teamFile struct {
	Team, Name string
	Memory     bool
}

type comparison[T any] struct {
	From *sandbox.Snapshot
	To   T
}

type export struct {
	Snapshot sandbox.Snapshot
	Memory   bool
}

// fileOrder has the arguments of every call on a volume's files.
type fileOrder struct {
	// Name need not be UTF-8.
	Name             []byte
	Access           volume.Access
	Depth            int
	Parents, Replace bool
}

// The calls on a node. All but mountVolume are the control plane's.
const (
	drainNode  peer.Call[bool, sandbox.NodeInfo] = "node/drain"
	runAwaited peer.Call[none, none]             = "node/run-awaited"
	syncPools  peer.Call[none, none]             = "node/sync-pools"

	createSandbox     peer.Call[sandbox.Launch, sandbox.Sandbox]          = "sandbox/create"
	updateSandbox     peer.Call[about[sandbox.Update], sandbox.Sandbox]   = "sandbox/update"
	deleteSandbox     peer.Call[about[sandbox.Cause], none]               = "sandbox/delete"
	pauseSandbox      peer.Call[about[sandbox.Pause], transition]         = "sandbox/pause"
	resumeSandbox     peer.Call[about[sandbox.Resume], transition]        = "sandbox/resume"
	checkpointSandbox peer.Call[about[string], sandbox.Snapshot]          = "sandbox/checkpoint"
	rollbackSandbox   peer.Call[about[sandbox.Snapshot], sandbox.Sandbox] = "sandbox/rollback"
	forkSandbox       peer.Call[about[[]sandbox.Launch], []forked]        = "sandbox/fork"
	releaseSandbox    peer.Call[about[string], none]                      = "sandbox/release"
	readMetrics       peer.Call[about[none], []sandbox.Metric]            = "sandbox/metrics"
	readDecisions     peer.Call[about[int64], []sandbox.Decision]         = "sandbox/decisions"
	// reachAgent gives the sandbox's generation.
	reachAgent peer.Stream[about[agent.Use], int64] = "sandbox/agent"

	startBuild       peer.Call[buildOrder, sandbox.Build] = "template/build"
	cancelBuild      peer.Call[sandbox.Build, none]       = "template/cancel"
	storeUpload      peer.Upload[teamFile, string]        = "template/upload"
	findUpload       peer.Call[teamFile, bool]            = "template/has-upload"
	makeBuiltin      peer.Call[string, sandbox.Tag]       = "template/builtin"
	collectTemplates peer.Call[none, int64]               = "template/collect"

	diffSandbox    peer.Call[comparison[sandbox.Sandbox], []layer.Change]  = "transfer/diff"
	diffSnapshot   peer.Call[comparison[sandbox.Snapshot], []layer.Change] = "transfer/diff-snapshot"
	exportSnapshot peer.Download[export]                                   = "transfer/export"
	importSnapshot peer.Upload[teamFile, sandbox.Snapshot]                 = "transfer/import"

	createVolume  peer.Call[string, none]                     = "volume/create"
	removeVolume  peer.Call[string, none]                     = "volume/remove"
	measureVolume peer.Call[about[none], int64]               = "volume/usage"
	limitVolume   peer.Call[about[int64], none]               = "volume/quota"
	statFile      peer.Call[about[fileOrder], volume.Entry]   = "volume/stat"
	setFileAccess peer.Call[about[fileOrder], volume.Entry]   = "volume/set-access"
	listFiles     peer.Call[about[fileOrder], []volume.Entry] = "volume/list"
	makeDirectory peer.Call[about[fileOrder], volume.Entry]   = "volume/mkdir"
	removeFile    peer.Call[about[fileOrder], none]           = "volume/remove-file"
	writeFile     peer.Upload[about[fileOrder], volume.Entry] = "volume/write"
	// After readFile the caller sends an offset as 8 bytes, and gets the file from there.
	readFile peer.Stream[about[fileOrder], volume.File] = "volume/read"
	// mountVolume takes whether the mount is read-only, and carries a guest's requests.
	mountVolume peer.Stream[about[bool], none] = "volume/mount"
)
