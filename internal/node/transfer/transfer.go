// Package transfer looks at the files of snapshots: it compares them, and moves
// them between installations. The host never reads a guest's disk, so the
// looking is done by throwaway sandboxes.
package transfer

import (
	"context"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
	"github.com/brig-sandbox/brig/internal/template"
)

// Host is the node that holds the snapshots.
type Host interface {
	// Agent reaches a sandbox that runs.
	Agent(id string) *agent.Client
	// Inspect calls look with a throwaway sandbox that has the snapshot's files and no network.
	Inspect(ctx context.Context, snap sandbox.Snapshot, look func(*agent.Client) error) error
	// WriteChanges writes the snapshot's changed files to a new file at path, as a layer.
	WriteChanges(ctx context.Context, snap sandbox.Snapshot, path string) error
	// WorkDir makes an empty directory, which remove or the next start removes.
	WorkDir() (dir string, remove func(), err error)
}

// Service checks no permissions. It is safe for concurrent use.
type Service struct {
	Catalog   *catalog.Catalog
	Templates *template.Store
	Store     *snapshot.Store
	Host      Host
	Disk      *budget.Disk
}
