package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const topDir = "/sys/fs/cgroup"

// The controllers in use. Version 2 has no cpuacct or freezer; every group has their files.
const (
	cpu     = "cpu"
	cpuacct = "cpuacct"
	freezer = "freezer"
	memory  = "memory"
	pids    = "pids"
)

var (
	controllers        = []string{freezer, pids, memory, cpu, cpuacct}
	unifiedControllers = []string{cpu, memory, pids}
)

// hierarchy is where the host has mounted its controllers.
type hierarchy struct {
	version int
	// mounts maps each controller to its mount point.
	mounts map[string]string
	// all maps the names in /proc/self/cgroup to their mounts, under version 1. It has the
	// hierarchies that are not in use too, and a hybrid host's version 2 as the empty name.
	all map[string]*mountinfo.Info
}

var hostHierarchy = sync.OnceValues(findHierarchy)

// Version returns the host's version of cgroups, or why they can't be used.
func Version() (int, error) {
	host, err := hostHierarchy()
	if err != nil {
		return 0, err
	}
	for _, dir := range host.dirs("") {
		if err := unix.Access(dir, unix.W_OK); err != nil {
			return 0, fmt.Errorf("can't write to %s: %w", dir, err)
		}
	}
	return host.version, nil
}

func findHierarchy() (*hierarchy, error) {
	h := &hierarchy{version: 1, mounts: map[string]string{}, all: map[string]*mountinfo.Info{}}
	if available, err := os.ReadFile(filepath.Join(topDir, "cgroup.controllers")); err == nil {
		h.version = 2
		for _, controller := range unifiedControllers {
			if !slices.Contains(strings.Fields(string(available)), controller) {
				return nil, fmt.Errorf("%s has no %s controller", topDir, controller)
			}
		}
		for _, controller := range controllers {
			h.mounts[controller] = topDir
		}
		return h, nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	for _, mount := range slices.Backward(mounts) {
		if mount.FSType == "cgroup" {
			for option := range strings.SplitSeq(mount.VFSOptions, ",") {
				h.all[option] = mount
			}
		} else {
			h.all[""] = mount
		}
	}
	for _, controller := range controllers {
		if h.all[controller] == nil {
			return nil, fmt.Errorf("the %s cgroup controller is not mounted", controller)
		}
		h.mounts[controller] = h.all[controller].Mountpoint
	}
	maps.DeleteFunc(h.all, func(name string, mount *mountinfo.Info) bool {
		return h.mounts[name] == "" && unix.Access(mount.Mountpoint, unix.W_OK) != nil
	})
	return h, nil
}

func (h *hierarchy) unified() bool { return h.version == 2 }

// dirs returns the directories of the cgroup at path, one for each mount.
func (h *hierarchy) dirs(path string) []string {
	var dirs []string
	for _, controller := range controllers {
		if dir := filepath.Join(h.mounts[controller], path); !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// route is how a thread starts a child, under version 1, in none of its own cgroups.
// A container's runtime kills whatever is left in any of the container's.
type route struct {
	// targets and origins are the cgroups that the thread moves to, and back to.
	targets, origins []string
	// cloneInto is a cgroup of version 2, which a thread can't move to alone. It may be empty.
	cloneInto string
}

// routeTo leads the calling thread to the cgroup at path, and to the top of the hierarchies that are not in use.
func (h *hierarchy) routeTo(path string) (route, error) {
	membership, err := os.ReadFile("/proc/thread-self/cgroup")
	if err != nil {
		return route{}, err
	}
	r := route{targets: h.dirs(path)}
	for line := range strings.SplitSeq(strings.TrimSpace(string(membership)), "\n") {
		_, line, _ = strings.Cut(line, ":")
		names, own, _ := strings.Cut(line, ":")
		name, _, _ := strings.Cut(names, ",")
		mount := h.all[name]
		if mount == nil {
			continue
		}
		origin := filepath.Join(mount.Mountpoint, strings.TrimPrefix(own, mount.Root))
		switch {
		case slices.Contains(r.targets, filepath.Join(mount.Mountpoint, path)):
			r.origins = append(r.origins, origin)
		case origin == mount.Mountpoint:
		case name == "":
			r.cloneInto = mount.Mountpoint
		default:
			r.targets = append(r.targets, mount.Mountpoint)
			r.origins = append(r.origins, origin)
		}
	}
	return r, nil
}

// delegate turns the controllers of version 2 on for the children of the cgroup at path.
func (h *hierarchy) delegate(path string) error {
	enable := func(dir string) error {
		return writeFile(filepath.Join(dir, "cgroup.subtree_control"), "+"+strings.Join(unifiedControllers, " +"))
	}
	err := enable(topDir)
	// In a container the top is an ordinary cgroup, which can't have both processes and children.
	for tries := 0; errors.Is(err, unix.EBUSY) && tries < 10; tries++ {
		if err = evacuateTop(); err == nil {
			err = enable(topDir)
		}
	}
	dir := topDir
	for part := range strings.SplitSeq(filepath.Clean(path), "/") {
		if dir = filepath.Join(dir, part); err == nil {
			err = enable(dir)
		}
	}
	return err
}

// evacuateTop moves the processes of a container's top cgroup to a child of it.
func evacuateTop() error {
	leaf := filepath.Join(topDir, "init")
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	members, err := os.ReadFile(filepath.Join(topDir, "cgroup.procs"))
	if err != nil {
		return err
	}
	for _, pid := range strings.Fields(string(members)) {
		if err := writeFile(filepath.Join(leaf, "cgroup.procs"), pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
