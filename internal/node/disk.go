package node

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// folderInterval is the least time between two measurements of the host's folders.
const folderInterval = time.Second

// measureDisk reads the fuller of the data directory's file system and the runtime's, which may be a pool of its own.
func (b *base) measureDisk() (budget.Space, error) {
	storage, err := b.config.Host.Disk(b.primary.info.Storage)
	if err != nil || b.config.DataDir == "" {
		return storage, err
	}
	data, err := b.config.Host.Disk(b.config.DataDir)
	if data.Free < storage.Free {
		return data, err
	}
	return storage, err
}

// reclaimDisk frees what can be made again.
func (n *Node) reclaimDisk() {
	n.snapshots.cache.drop(func(*cacheEntry) bool { return true })
	ctx, cancel := context.WithTimeout(n.tasks.ctx, judgeTimeout)
	defer cancel()
	_ = n.templates.prune(ctx, templatesWhenShort) // The housekeeper meets the same failure, and logs it.
}

func (n *Node) diskInfo() sandbox.DiskInfo {
	space, reserve, _ := n.disk.Space() // What can't be measured shows as zero.
	info := sandbox.DiskInfo{
		Total: space.Total, Free: space.Free, Reserve: reserve, DamagedChunks: n.config.Store.DamagedChunks(),
		Parts: map[string]int64{"machines": n.guard.totalBytes()},
	}
	if sizes := n.folders.sizes.Load(); sizes != nil {
		maps.Copy(info.Parts, *sizes)
	}
	return info
}

// folderSizes measures the host's folders in the background, whenever its free space has changed.
type folderSizes struct {
	*base
	sizes atomic.Pointer[map[string]int64]
}

func (f *folderSizes) run(ctx context.Context) {
	if len(f.config.Folders) == 0 {
		return
	}
	folders := maps.Clone(f.config.Folders)
	folders["snapshot_cache"] = []string{f.primary.workDir(), f.primary.templatesDir()}
	lastFree := int64(-growthStep)
	for pause := time.Duration(0); sleep(ctx, pause); {
		pause = folderInterval
		space, _ := f.config.Host.Disk(f.config.DataDir)
		if max(space.Free-lastFree, lastFree-space.Free) < growthStep {
			continue
		}
		began, sizes := time.Now(), map[string]int64{}
		for name, paths := range folders {
			for _, path := range paths {
				sizes[name] += treeBytes(ctx, path)
			}
		}
		f.sizes.Store(&sizes)
		// Large trees are walked less often, for a hundredth of a CPU at most.
		lastFree, pause = space.Free, max(pause, 100*time.Since(began))
	}
}

// treeBytes returns the room on disk that a file or a tree takes. What can't be read takes none.
func treeBytes(ctx context.Context, path string) (total int64) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return ctx.Err()
	})
	return total
}
