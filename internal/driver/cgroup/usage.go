package cgroup

import (
	"errors"
	"time"
)

// Usage is what a group's processes cost.
type Usage struct {
	CPU time.Duration
	// MemoryBytes leaves out cached file pages that have fallen out of use.
	MemoryBytes int64
}

// Usage reads the group's counters.
func (g *Group) Usage() (Usage, error) {
	var spent, charged, idle int64
	var errs [3]error
	if g.host.unified() {
		spent, errs[0] = g.field(cpuacct, "cpu.stat", "usage_usec")
		spent *= int64(time.Microsecond)
		charged, errs[1] = g.number(memory, "memory.current")
		idle, errs[2] = g.field(memory, "memory.stat", "inactive_file")
	} else {
		spent, errs[0] = g.number(cpuacct, "cpuacct.usage")
		charged, errs[1] = g.number(memory, "memory.usage_in_bytes")
		idle, errs[2] = g.field(memory, "memory.stat", "total_inactive_file")
	}
	return Usage{CPU: time.Duration(spent), MemoryBytes: max(charged-idle, 0)}, errors.Join(errs[:]...)
}

// AnonymousBytes returns the memory of the group's heaps and stacks, without files and shared memory.
func (g *Group) AnonymousBytes() (int64, error) {
	if g.host.unified() {
		return g.field(memory, "memory.stat", "anon")
	}
	return g.field(memory, "memory.stat", "total_rss")
}

// OOMKilled reports whether the kernel has killed one of the group's processes for lack of memory.
func (g *Group) OOMKilled() (bool, error) {
	file := "memory.oom_control"
	if g.host.unified() {
		file = "memory.events"
	}
	kills, err := g.field(memory, file, "oom_kill")
	return kills > 0, err
}
