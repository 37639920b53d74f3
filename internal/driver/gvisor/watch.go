package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// watch arranges for done to be closed when the sentry has exited, whether or
// not it is this process's child. Waiting holds no thread.
func (m *machine) watch() error {
	sentry, console, err := m.openSentry()
	if errors.Is(err, unix.ESRCH) {
		m.end(m.explain(nil))
		return nil
	} else if err != nil {
		return err
	}
	raw, err := sentry.SyscallConn()
	if err != nil {
		return errors.Join(err, sentry.Close(), console.Close())
	}
	m.watched = true
	m.driver.watchers.Go(func() {
		defer sentry.Close()
		defer console.Close()
		stop := context.AfterFunc(m.driver.closing, func() { _ = sentry.Close() })
		defer stop()
		if raw.Read(reap) == nil {
			m.end(m.explain(console))
		}
	})
	return nil
}

// openSentry returns a pidfd and, if it can be had, the guest's console. The error is ESRCH if the sentry is gone.
func (m *machine) openSentry() (sentry, console *os.File, err error) {
	pid := m.handle.PID
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, nil, unix.ESRCH // The id is now a thread's.
	} else if err != nil {
		return nil, nil, err
	}
	ticks, err := startTicks(pid)
	if errors.Is(err, fs.ErrNotExist) || err == nil && ticks != m.handle.StartTicks {
		err = unix.ESRCH
	} else if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, nil, err
	}
	// The sentry can put anything at this descriptor, so opening it must not wait.
	console, _ = os.OpenFile(fmt.Sprintf("/proc/%d/fd/1", pid), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	return os.NewFile(uintptr(fd), "sentry"), console, nil
}

// reap reports whether the process behind a pidfd has exited, and collects it if it is a child.
func reap(pidfd uintptr) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	if errors.Is(err, unix.EINTR) {
		return reap(pidfd)
	}
	if ready > 0 {
		_ = unix.Waitid(unix.P_PIDFD, int(pidfd), nil, unix.WEXITED|unix.WNOHANG, nil)
	}
	return ready > 0
}

func (m *machine) end(ending sandbox.Ending) {
	m.ending = ending
	close(m.done)
}

// explain finds why the sentry ended from what it left, since only a parent
// learns an exit status. The console may be nil.
func (m *machine) explain(console *os.File) sandbox.Ending {
	if m.destroyed.Load() {
		return sandbox.Ending{Cause: sandbox.CauseDeleted}
	}
	if lost := m.lostWrites.Load(); lost != nil {
		m.driver.log.Error("ended a machine whose disk lost writes", "machine", m.handle.ID, "error", *lost)
		return sandbox.Ending{Cause: sandbox.CauseRuntimeDied, Detail: "the host's disk was full or faulty, and lost some of what the sandbox wrote"}
	}
	if killed, _ := m.group.OOMKilled(); killed {
		detail := fmt.Sprintf("the sandbox outgrew its %d MiB", m.handle.Manifest.Resources.MemoryMiB)
		return sandbox.Ending{Cause: sandbox.CauseOutOfMemory, Detail: detail}
	}
	if report, err := os.Stat(filepath.Join(m.dir, exitReport)); err == nil && report.Size() > 0 {
		return sandbox.Ending{Cause: sandbox.CauseGuestExited, Detail: excerpt(readLog(console))}
	}
	if crash := m.logCrash(); crash != "" {
		return sandbox.Ending{Cause: sandbox.CauseRuntimeDied, Detail: excerpt(crash)}
	}
	return sandbox.Ending{Cause: sandbox.CauseRuntimeDied, Detail: "the sentry was killed"}
}

// logCrash logs and returns what the sentry wrote as it failed, if anything.
func (m *machine) logCrash() string {
	crashes, _ := os.Open(filepath.Join(m.dir, crashLog))
	defer crashes.Close()
	crash := readLog(crashes)
	if crash != "" {
		m.driver.log.Error("a gVisor sentry failed", "machine", m.handle.ID, "output", crash)
	}
	return crash
}

// readLog returns the start of a log, or nothing if f is nil or can't be read.
func readLog(f *os.File) string {
	if f == nil {
		return ""
	}
	text, _ := io.ReadAll(io.NewSectionReader(f, 0, consoleBytes))
	return strings.Trim(string(text), "\x00\n ")
}

// excerpt makes one short, printable line of text that a guest may have written.
func excerpt(text string) string {
	const maxBytes = 400
	words := strings.FieldsFunc(strings.ToValidUTF8(text[:min(len(text), maxBytes)], " "), func(r rune) bool {
		return r == ' ' || !unicode.IsPrint(r)
	})
	return strings.Join(words, " ")
}
