package guest

import (
	"errors"
	"log"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// stallTrigger asks for an event when some command has waited for memory for 250 ms out of 500.
const stallTrigger = "some 250000 500000\x00"

// guardThrashing kills commands in a VM when they have taken all memory, and stall for it.
// Linux's OOM killer holds off while it can still evict their code, which can take minutes.
func (t *commands) guardThrashing() {
	log.Printf("watch the commands' memory: %v", t.killOnStalls())
}

func (t *commands) killOnStalls() error {
	limit, err := commandsCgroup.number("memory.max")
	if err != nil {
		return err
	}
	fd, err := unix.Open(string(commandsCgroup)+"/memory.pressure", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(stallTrigger)); err != nil {
		return err
	}
	for {
		events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}
		if _, err := unix.Poll(events, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if events[0].Revents&unix.POLLERR != 0 {
			return errors.New("the kernel has withdrawn the trigger")
		}
		if events[0].Revents != 0 && unreclaimable() > limit-limit/32 {
			awaitEnd(t.killLargest(limit))
		}
	}
}

// unreclaimable is the commands' memory without their cached files.
func unreclaimable() int64 {
	used, _ := commandsCgroup.number("memory.current") // Zero kills nothing.
	stat := readCounters(string(commandsCgroup) + "/memory.stat")
	return used - stat["active_file"] - stat["inactive_file"]
}

// awaitEnd gives killed processes five seconds to return their memory.
func awaitEnd(pids []int) {
	holdsMemory := func(pid int) bool { return residentPages(pid) > 0 }
	for deadline := time.Now().Add(5 * time.Second); slices.ContainsFunc(pids, holdsMemory) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}
