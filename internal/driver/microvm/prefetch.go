package microvm

import (
	"os"

	"github.com/brig-sandbox/brig/internal/driver/microvm/workingset"
)

// recordWorkingSet writes which pages of its memory file the guest has touched. Without them a restore is only slower.
func (m *machine) recordWorkingSet(path string) {
	touched, err := workingset.OfProcess(m.vm.PID, JailMemory, int64(m.vm.Resources.MemoryMiB)<<20)
	if err == nil && len(touched) > 0 {
		err = touched.Write(path)
	}
	if err != nil {
		_ = os.Remove(path)
		m.driver.log.Warn("could not record a guest's working set", "machine", m.handle.ID, "error", err)
	}
}

// prefetch has the host read the working set at path from the machine's memory file, while the monitor starts.
func (m *machine) prefetch(path string) {
	memory, err := os.Open(m.file(memoryFile))
	if err != nil {
		return // The monitor will say so.
	}
	touched, _ := workingset.Read(path) // With none, all that was ever written is read.
	go func() {
		defer memory.Close()
		touched.Prefetch(m.alive, memory)
	}()
}
