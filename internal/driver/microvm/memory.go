package microvm

import "errors"

// memoryLimit is the most that the machine's monitor may use. The host's page tables for a guest grow with its memory.
func (m *machine) memoryLimit() int64 {
	guest := int64(m.handle.Resources.MemoryMiB) << 20
	return guest + guest/128 + int64(m.driver.traits.OverheadMiB)<<20
}

// limitMemory sets the machine's limit, and extra bytes more.
//
// What the monitor writes to its disk and snapshots waits in the page cache of
// its own cgroup. Before Linux 6.13, the multi-generational LRU kills a full
// cgroup without flushing that. So the monitor is slowed well short of the limit.
func (m *machine) limitMemory(extra int64) error {
	limit := m.memoryLimit() + extra
	margin := int64(max(m.driver.traits.OverheadMiB/4, 0)) << 20
	return errors.Join(m.group.ThrottleMemory(limit-margin), m.group.LimitMemory(limit))
}

// withRoomToSave calls save while the limit also has room for a copy of all of the guest's memory.
func (m *machine) withRoomToSave(save func() error) error {
	if err := m.limitMemory(int64(m.handle.Resources.MemoryMiB) << 20); err != nil {
		return err
	}
	defer m.restoreMemoryLimit()
	return save()
}

// restoreMemoryLimit ends the room for a save. The monitor has synced its files, so the kernel can take their pages back.
func (m *machine) restoreMemoryLimit() {
	if err := m.limitMemory(0); err != nil && m.alive.Err() == nil {
		m.driver.log.Warn("could not lower a machine's memory limit after a snapshot", "machine", m.handle.ID, "error", err)
	}
}
