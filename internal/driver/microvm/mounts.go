package microvm

import (
	"fmt"
	"os"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// jailMounts is the mount namespace that every jail starts as a copy of: the
// host's, without the one mount that each sandbox's link adds. A start copies
// and then drops all mounts twice, so with those it would slow as the host fills.
type jailMounts struct {
	mu        sync.Mutex
	namespace *os.File // guarded by mu; nil until the first enter
}

// enter gives the calling thread, which must stay locked, a copy of its own. Nothing mounted there reaches the host.
func (j *jailMounts) enter() error {
	if err := j.join(); err != nil {
		return err
	}
	return os.NewSyscallError("make a mount namespace", unix.Unshare(unix.CLONE_NEWNS))
}

func (j *jailMounts) join() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	var err error
	if j.namespace == nil {
		j.namespace, err = forkMounts()
	} else {
		err = joinMounts(j.namespace)
	}
	if err != nil {
		return err
	}
	// Where the host's mounts are shared, new links keep arriving.
	links, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("nsfs"))
	for _, link := range links {
		_ = unix.Unmount(link.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // One that stays only costs time.
	}
	return err
}

// forkMounts moves the calling thread to a new namespace, which follows the host's and tells it nothing.
func forkMounts() (*os.File, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return nil, fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, fmt.Errorf("keep mounts from the host: %w", err)
	}
	return os.Open("/proc/thread-self/ns/mnt")
}

func joinMounts(namespace *os.File) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("enter the jails' mount namespace", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
}

func (j *jailMounts) close() (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.namespace != nil {
		err = j.namespace.Close()
		j.namespace = nil
	}
	return err
}
