package guest

import (
	"fmt"
	"log"
	"os"
	"slices"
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
// It looks only while a process exists, and more often near the limit. Past the
// limit the sentry holds all other processes, so that this gets the CPU.
func (t *commands) guardMemory(processors int) {
	pause := func(spare int64) {
		bytes := min(max(spare, 0)+overshoot, 4*fastestGrowth)
		time.Sleep(time.Duration(bytes) * time.Second / time.Duration(fastestGrowth*processors))
	}
	for {
		t.reaper.awaitChildren()
		spare := spareMemory()
		var victims []int
		if spare < 0 {
			victims = t.killLargest(readMeminfo()["MemTotal"])
		}
		// Memory comes back as they end. Kill again before that only if something else eats it.
		for deadline := time.Now().Add(5 * time.Second); ; {
			pause(spare)
			victims = slices.DeleteFunc(victims, func(pid int) bool { return residentPages(pid) == 0 })
			if len(victims) == 0 || time.Now().After(deadline) || spareMemory() < spare-overshoot {
				break
			}
		}
	}
}

// killLargest kills the command whose processes hold the most memory, if all together hold
// nearly limit bytes. It returns the processes that it killed.
func (t *commands) killLargest(limit int64) (killed []int) {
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
	if victim == nil || resident*int64(os.Getpagesize())+readMeminfo()["Shmem"] < limit/8*7 {
		return nil
	}
	var err error
	if victim.runsOtherWork() && victimPID != victim.pid {
		killed = []int{victimPID}
		err = syscall.Kill(victimPID, syscall.SIGKILL)
	} else {
		killed = victim.cgroup.processes()
		err = victim.kill(wire.CauseOutOfMemory)
	}
	if err != nil {
		log.Printf("free memory: %v", err)
	}
	return killed
}

func residentPages(pid int) int64 {
	var size, resident int64
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(data), &size, &resident)
	return resident
}
