package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// namespace is an open network namespace.
type namespace struct {
	*os.File
}

// path names the namespace for as long as it is open.
func (ns namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd()) }

// newNamespace makes a namespace with no IPv6, and runs configure inside it.
func newNamespace(configure func() error) (namespace, error) {
	var file *os.File
	err := onLockedThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace, which needs root: %w", err)
		}
		// The setting is missing where the kernel has no IPv6.
		if err := setSysctl("ipv6/conf/all/disable_ipv6", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := configure(); err != nil {
			return err
		}
		file, err = os.Open(threadNamespace)
		return err
	})
	if err != nil && file != nil {
		_ = file.Close()
	}
	return namespace{file}, err
}

// Enter runs f inside the network namespace that path names. Sockets that f opens
// and processes that it starts stay there; goroutines that it starts do not.
func Enter(path string, f func() error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return namespace{file}.do(f)
}

// do runs f inside ns, as [Enter] does.
func (ns namespace) do(f func() error) error {
	raw, err := ns.SyscallConn()
	if err != nil {
		return err
	}
	return onLockedThread(func() error {
		var entered error
		if err := raw.Control(func(fd uintptr) { entered = unix.Setns(int(fd), unix.CLONE_NEWNET) }); err != nil {
			return fmt.Errorf("the link is closed: %w", err)
		}
		if entered != nil {
			return fmt.Errorf("enter the link's namespace: %w", entered)
		}
		return f()
	})
}

// onLockedThread runs f on a thread whose network namespace f may change.
func onLockedThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := unix.Open(threadNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			runtime.UnlockOSThread()
			done <- fmt.Errorf("open %s: %w", threadNamespace, err)
			return
		}
		err = f()
		// A thread that can't return to its own namespace stays locked, and ends with this goroutine.
		if unix.Setns(home, unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		_ = unix.Close(home)
		done <- err
	}()
	return <-done
}

// setSysctl changes a setting of the calling thread's network namespace.
func setSysctl(name, value string) error {
	f, err := os.OpenFile("/proc/sys/net/"+name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
