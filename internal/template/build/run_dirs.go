package build

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"slices"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// A sandbox's /run is a tmpfs, which neither a scan nor a layer sent to it reaches.
// Its directories come from the root, at boot, and a step's new ones are listed separately.

const (
	maxRunDepth = 8
	maxRunDirs  = 10_000
	// agentRunDir is the agent's own.
	agentRunDir = "/run/brig"
)

// captureRunDirs returns a layer of the directories that the machine has made or changed below /run, if there are any.
func (s *stage) captureRunDirs(ctx context.Context, mounts []string) ([]sandbox.Layer, error) {
	names, err := s.listRunDirs(ctx)
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(mounts, func(target string) bool { return wire.Within(name, target) || wire.Within(target, name) })
	})
	if err != nil || len(names) == 0 {
		return nil, err
	}
	packed, err := s.machine.Agent().Pack(ctx, names)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	var changed []entry
	headers := tar.NewReader(packed)
	for range names {
		h, err := headers.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		name := path.Clean("/" + h.Name)
		dir := markNew(fstree.NewDir(uint16(h.Mode&0o7777)), owner{uint32(h.Uid), uint32(h.Gid)})
		if old := s.files.Lookup(name); old == nil || old.Perm != dir.Perm || old.UID != dir.UID || old.GID != dir.GID {
			changed = append(changed, entry{name, dir})
		}
	}
	if len(changed) == 0 {
		return nil, nil
	}
	layer, err := s.storeEntries(ctx, changed)
	return []sandbox.Layer{layer}, err
}

// listRunDirs never enters the agent's directory, whose mounts are slow to walk.
func (s *stage) listRunDirs(ctx context.Context) (names []string, err error) {
	files := s.machine.Agent().Files("root")
	top, err := files.List(ctx, "/run", 1)
	if err != nil {
		return nil, err
	}
	for _, dir := range top {
		if !dir.Mode.IsDir() || dir.Path == agentRunDir {
			continue
		}
		below, err := files.List(ctx, dir.Path, maxRunDepth-1)
		if err != nil {
			return nil, err
		}
		names = append(names, dir.Path)
		for _, file := range below {
			if file.Mode.IsDir() {
				names = append(names, file.Path)
			}
		}
		if len(names) > maxRunDirs {
			return nil, sandbox.Errorf(sandbox.CodeTooLarge, "/run has more than %d directories", maxRunDirs)
		}
	}
	return names, nil
}
