package guest

import (
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const (
	// fastestGrowth is how many bytes a second one processor can dirty under gVisor.
	fastestGrowth = 1 << 30
	// overshoot is how far past its size a sandbox may grow between two looks.
	// It is within the headroom that the host gives.
	overshoot = 64 << 20
)

// readMeminfo returns the sizes in /proc/meminfo, in bytes.
func readMeminfo() map[string]int64 {
	sizes := readCounters("/proc/meminfo")
	for name := range sizes {
		sizes[name] <<= 10
	}
	return sizes
}

// spareMemory returns how far a gVisor sandbox is from its limit. It is negative past it.
func spareMemory() int64 {
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) == nil && info.Freeram > info.Totalram/32 {
		return int64(info.Freeram - info.Totalram/32)
	}
	// That cheap reading counts mapped files, which the host can reclaim. This one does not.
	memory := readMeminfo()
	return memory["MemTotal"] - memory["MemTotal"]/32 - memory["AnonPages"]
}

// guardMemory does the work of Linux's OOM killer on gVisor, which has none.
// It looks only while a process exists, and more often near the limit.
func (t *commands) guardMemory(processors int) {
	pause := func(spare int64) {
		bytes := min(max(spare, 0)+overshoot, 4*fastestGrowth)
		time.Sleep(time.Duration(bytes) * time.Second / time.Duration(fastestGrowth*processors))
	}
	for {
		t.reaper.awaitChildren()
		spare := spareMemory()
		if spare >= 0 || !t.killLargest() {
			pause(spare)
			continue
		}
		// Memory comes back slowly. Kill again only if it doesn't, or something else eats it.
		for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); pause(0) {
			if now := spareMemory(); now >= 0 || now < spare-overshoot {
				break
			}
		}
	}
}

// killLargest kills the command whose processes hold the most memory, and reports whether it did.
func (t *commands) killLargest() bool {
	var victim *command
	var victimSize int64
	var victimPID int
	resident := residentPages(1)
	for _, c := range t.populated() {
		var size, largestSize int64
		var largest int
		for _, pid := range c.cgroup.processes() {
			pages := residentPages(pid)
			if size += pages; pages > largestSize {
				largest, largestSize = pid, pages
			}
		}
		if resident += size; size > victimSize {
			victim, victimSize, victimPID = c, size, largest
		}
	}
	// The pages of a process that has just ended are still counted as used. No other process may be killed for them.
	memory := readMeminfo()
	if victim == nil || resident*int64(os.Getpagesize())+memory["Shmem"] < memory["MemTotal"]/8*7 {
		return false
	}
	var err error
	if victim.runsOtherWork() && victimPID != victim.pid {
		err = syscall.Kill(victimPID, syscall.SIGKILL)
	} else {
		err = victim.kill(wire.CauseOutOfMemory)
	}
	if err != nil {
		log.Printf("free memory: %v", err)
	}
	return true
}

func residentPages(pid int) int64 {
	var size, resident int64
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(data), &size, &resident)
	return resident
}
