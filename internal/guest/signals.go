package guest

import (
	"os"
	"os/signal"
	"syscall"
	"unsafe"
)

// prepareSignals keeps every signal from ending the agent. None is ignored,
// since commands would inherit that.
func prepareSignals(k kernel) error {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL,
		syscall.SIGTRAP, syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE,
		syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGSYS)
	if k != gvisor {
		return nil
	}
	// Each of Go's handlers costs every command a system call, to reset it. gVisor
	// drops a signal that PID 1 does not handle. Linux does not while one thread blocks it.
	unused := []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGCHLD, syscall.SIGXCPU,
		syscall.SIGXFSZ, syscall.SIGVTALRM, syscall.SIGWINCH, syscall.SIGIO, syscall.SIGPWR}
	const firstRealTime, lastRealTime = 35, 64
	for s := syscall.Signal(firstRealTime); s <= lastRealTime; s++ {
		unused = append(unused, s)
	}
	for _, s := range unused {
		signal.Ignore(s) // Only this makes Go forget its handler.
		if err := restoreDefault(s); err != nil {
			return err
		}
	}
	return nil
}

func restoreDefault(s syscall.Signal) error {
	const maskBytes = 8
	var action [4]uint64 // A struct sigaction of zeros is SIG_DFL.
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&action)), 0, maskBytes, 0, 0); errno != 0 {
		return os.NewSyscallError("rt_sigaction", errno)
	}
	return nil
}
