package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// A sandbox's /run is a tmpfs, which neither a scan nor a layer sent to it reaches.
// Its directories come from the root, at boot, and a step's new ones are found apart.

const (
	maxRunDepth = 8
	// agentRunDir is the agent's own.
	agentRunDir = "/run/brig/"
)

// runDirs identifies the directories that a boot of the stage would make.
func (s *stage) runDirs() string { return fmt.Sprint(rootfs.RunDirs(s.files.Tree)) }

// captureRunDirs returns a layer of the directories that the machine has made or changed below /run, if there are any.
func (s *stage) captureRunDirs(ctx context.Context) ([]sandbox.Layer, error) {
	files, err := s.machine.Agent().Files("root").List(ctx, "/run", maxRunDepth)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, file := range files {
		if file.Mode.IsDir() && !strings.HasPrefix(file.Path+"/", agentRunDir) {
			names = append(names, file.Path)
		}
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
		name, dir := path.Clean("/"+h.Name), fresh(fstree.NewDir(uint16(h.Mode&0o7777)), owner{uint32(h.Uid), uint32(h.Gid)})
		if old := s.files.Lookup(name); old == nil || old.Perm != dir.Perm || old.UID != dir.UID || old.GID != dir.GID {
			changed = append(changed, entry{name, dir})
		}
	}
	if len(changed) == 0 {
		return nil, nil
	}
	layer, err := s.storeEntries(changed)
	return []sandbox.Layer{layer}, err
}
