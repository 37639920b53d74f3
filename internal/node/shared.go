package node

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/filestore"
)

// shareNeeds gives other nodes what they need to restore a snapshot: its root and its runtime's build.
func (n *Node) shareNeeds(ctx context.Context, snap sandbox.Snapshot) error {
	if n.config.Shared == nil || snap.FilesOnly {
		return nil
	}
	d, err := n.runtimes.get(snap.Stamp.Runtime)
	if err == nil {
		err = n.config.Images.ShareRoot(ctx, snap.Root)
	}
	if err != nil {
		return err
	}
	return n.config.Shared.Share(ctx, filestore.Build, snap.Stamp.Build, d.buildDir(snap.Stamp))
}

// fetchBuild gets the build that another node took a snapshot with. Without it the driver says what is possible.
func (n *Node) fetchBuild(ctx context.Context, d *runtimeDriver, stamp sandbox.Stamp) error {
	if stamp.Runtime != d.info.Stamp.Runtime {
		return nil
	}
	if err := n.config.Shared.Fetch(ctx, filestore.Build, stamp.Build, d.buildDir(stamp), fs.ModeDir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *runtimeDriver) buildDir(stamp sandbox.Stamp) string {
	return filepath.Join(d.info.Builds, filepath.Base(stamp.Build))
}

func (n *Node) expireBuilds(ctx context.Context) error {
	builds, err := n.catalog.BuildsInUse(ctx)
	if err != nil {
		return err
	}
	return n.config.Shared.Expire(ctx, filestore.Build, builds)
}
