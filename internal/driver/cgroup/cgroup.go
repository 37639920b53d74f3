// Package cgroup confines the host processes of a machine, on hosts with
// either version of control groups.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// cpuPeriod is the scheduler's accounting period, in microseconds.
	cpuPeriod = 100_000
	// maxWeight is the most that version 2 takes.
	maxWeight = 10_000
)

// Limits are the most that a group's processes may use together. Zero is no limit.
type Limits struct {
	CPUs        int
	MemoryBytes int64
	// Tasks counts processes and threads.
	Tasks int
}

// Parent is a cgroup that holds one group for each machine. It sits at the top
// of the hierarchy, so that its groups outlive the server's own cgroup.
type Parent struct {
	host *hierarchy
	name string
}

// Open returns the parent with the given relative path, and makes it if need be.
func Open(name string) (*Parent, error) {
	if !filepath.IsLocal(name) || filepath.Clean(name) == "." {
		return nil, fmt.Errorf("%q can't name a cgroup", name)
	}
	host, err := hostHierarchy()
	if err != nil {
		return nil, err
	}
	for _, dir := range host.dirs(name) {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, fmt.Errorf("make cgroup: %w", err)
		}
	}
	if host.unified() {
		if err := host.delegate(name); err != nil {
			return nil, err
		}
	}
	// Together the machines weigh as much as one neighbour for each CPU, which
	// leaves each busy neighbour, the server among them, about one CPU.
	self := Group{host: host, path: name}
	return &Parent{host: host, name: name}, self.setWeight(min(100*runtime.NumCPU(), maxWeight))
}

// Close removes the parent, unless it still has groups.
func (p *Parent) Close() error {
	if ids, err := p.List(); err != nil || len(ids) > 0 {
		return err
	}
	return removeDirs(p.host.dirs(p.name))
}

// Group returns the group with the given id, which need not exist.
func (p *Parent) Group(id string) *Group {
	return &Group{host: p.host, path: filepath.Join(p.name, id)}
}

// Create makes a new group. If it fails, it leaves nothing.
func (p *Parent) Create(id string, limits Limits) (*Group, error) {
	g := p.Group(id)
	dirs := p.host.dirs(g.path)
	for i, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, errors.Join(fmt.Errorf("make cgroup: %w", err), removeDirs(dirs[:i]))
		}
	}
	if err := g.Limit(limits); err != nil {
		return nil, errors.Join(err, removeDirs(dirs))
	}
	return g, nil
}

// List returns the sorted ids of the parent's groups, whole or half-made.
func (p *Parent) List() ([]string, error) {
	var ids []string
	for _, dir := range p.host.dirs(p.name) {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() {
				ids = append(ids, entry.Name())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Group is the cgroup of one machine. It holds no state, so it is safe for concurrent use.
type Group struct {
	host *hierarchy
	path string
}

// Path returns the group's path from the top of the hierarchy.
func (g *Group) Path() string { return g.path }

// Limit sets those of the limits that are not zero.
func (g *Group) Limit(limits Limits) error {
	var errs []error
	set := func(controller, file string, value any) {
		errs = append(errs, g.write(controller, file, fmt.Sprint(value)))
	}
	if quota := limits.CPUs * cpuPeriod; quota > 0 && g.host.unified() {
		set(cpu, "cpu.max", fmt.Sprintf("%d %d", quota, cpuPeriod))
	} else if quota > 0 {
		set(cpu, "cpu.cfs_quota_us", quota)
	}
	if limits.MemoryBytes > 0 {
		errs = append(errs, g.LimitMemory(limits.MemoryBytes))
		if g.host.unified() {
			set(memory, "memory.oom.group", 1)
		}
	}
	if limits.Tasks > 0 {
		set(pids, "pids.max", limits.Tasks)
	}
	return errors.Join(errs...)
}

// LimitMemory changes the group's limit on memory, swap included. A limit below
// what the group holds fails under version 1, and kills it under version 2.
func (g *Group) LimitMemory(bytes int64) error {
	limit := strconv.FormatInt(bytes, 10)
	// Kernels built without swap accounting lack its files.
	limitSwap := func(file, value string) error {
		if err := g.write(memory, file, value); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if g.host.unified() {
		if err := g.write(memory, "memory.max", limit); err != nil {
			return err
		}
		return limitSwap("memory.swap.max", "0")
	}
	// The limit with swap may never be below the one without.
	const withSwap = "memory.memsw.limit_in_bytes"
	err := g.write(memory, "memory.limit_in_bytes", limit)
	if errors.Is(err, unix.EINVAL) {
		if err := limitSwap(withSwap, limit); err != nil {
			return err
		}
		return g.write(memory, "memory.limit_in_bytes", limit)
	}
	if err != nil {
		return err
	}
	return limitSwap(withSwap, limit)
}

// ThrottleMemory has the kernel reclaim from the group, and slow it, while it holds more than bytes.
// Version 1 has no such limit, and waits for a full group's writes by itself.
func (g *Group) ThrottleMemory(bytes int64) error {
	if !g.host.unified() {
		return nil
	}
	return g.write(memory, "memory.high", strconv.FormatInt(bytes, 10))
}

// SetLowPriority gives the group a tenth of a sibling's share of a busy CPU if low is set, and an equal share if not.
func (g *Group) SetLowPriority(low bool) error {
	if low {
		return g.setWeight(10)
	}
	return g.setWeight(100)
}

// setWeight sets the group's share of a busy CPU, as a percentage of the default.
func (g *Group) setWeight(percent int) error {
	if g.host.unified() {
		return g.write(cpu, "cpu.weight", strconv.Itoa(percent))
	}
	return g.write(cpu, "cpu.shares", strconv.Itoa(percent*1024/100))
}

func (g *Group) file(controller, name string) string {
	return filepath.Join(g.host.mounts[controller], g.path, name)
}

func (g *Group) write(controller, name, value string) error {
	return writeFile(g.file(controller, name), value)
}

func (g *Group) read(controller, name string) (string, error) {
	data, err := os.ReadFile(g.file(controller, name))
	return strings.TrimSpace(string(data)), err
}

// number reads a file that holds one number.
func (g *Group) number(controller, name string) (int64, error) {
	text, err := g.read(controller, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

// field reads one number from a file of "key value" lines.
func (g *Group) field(controller, name, key string) (int64, error) {
	text, err := g.read(controller, name)
	if err != nil {
		return 0, err
	}
	for line := range strings.SplitSeq(text, "\n") {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return strconv.ParseInt(value, 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no %s", g.file(controller, name), key)
}

// writeFile writes a control file in three system calls.
func writeFile(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, []byte(value))
		}
	}
	if err != nil {
		return fmt.Errorf("write %q to %s: %w", value, path, err)
	}
	return nil
}

func removeDirs(dirs []string) error {
	var errs []error
	for _, dir := range dirs {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, fmt.Errorf("remove cgroup %s: %w", dir, err))
		}
	}
	return errors.Join(errs...)
}
