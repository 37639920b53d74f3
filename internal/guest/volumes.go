package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/brig-sandbox/brig/internal/guest/volumefs"
	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const (
	// agentDir is where every driver mounts the agent's program.
	agentDir = "/.brig"
	// agentProgram is that program's path inside a chroot of agentDir.
	agentProgram = "/brig-guest"
)

// mounts are the volumes that are mounted.
type mounts struct {
	mu sync.Mutex
	// control holds, for each mount, a socket to the process that serves it.
	control map[wire.Mount]int
}

func (a *agent) mount(s *session, m wire.Mount) error {
	a.commands.hasVolumes.Store(true)
	if err := a.mounts.ensure(m, a.commands.reaper); err != nil {
		return wire.Errorf(wire.CodeInvalid, "a volume can't be mounted at %s: %v", m.Path, err)
	}
	defer s.raw.Close()
	if err := s.reply(none{}); err != nil {
		return err
	}
	if err := s.ReadJSON(wire.KindEnd, nil); err != nil {
		return err
	}
	conn, err := s.raw.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	return conn.Control(func(fd uintptr) { a.mounts.handOver(m, int(fd)) })
}

func (a *agent) keepMounts(_ *session, keep []wire.Mount) (none, error) {
	a.mounts.mu.Lock()
	defer a.mounts.mu.Unlock()
	for m := range a.mounts.control {
		if !slices.Contains(keep, m) {
			a.mounts.drop(m)
		}
	}
	return none{}, nil
}

// handOver gives a connection to the process that serves m. If that has died it
// drops the mount, which the host then makes again.
func (all *mounts) handOver(m wire.Mount, conn int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	control, mounted := all.control[m]
	if mounted && syscall.Sendmsg(control, []byte{0}, syscall.UnixRights(conn), nil, syscall.MSG_NOSIGNAL|syscall.MSG_DONTWAIT) != nil {
		all.drop(m)
	}
}

// drop ends a mount's process, which fails the files still open on it. all.mu is held.
func (all *mounts) drop(m wire.Mount) {
	// A close alone would not do: a fork that waits for this volume has a copy of the socket.
	_ = syscall.Shutdown(all.control[m], syscall.SHUT_RDWR)
	syscall.Close(all.control[m])
	delete(all.control, m)
	_ = syscall.Unmount(m.Path, syscall.MNT_DETACH)
}

func (all *mounts) ensure(m wire.Mount, processes *reaper) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if _, mounted := all.control[m]; mounted {
		return nil
	}
	device, err := mountFUSE(m)
	if err != nil {
		return err
	}
	defer syscall.Close(device)
	control, err := startVolumeServer(device, processes)
	if err != nil {
		return errors.Join(err, syscall.Unmount(m.Path, syscall.MNT_DETACH))
	}
	if all.control == nil {
		all.control = map[wire.Mount]int{}
	}
	all.control[m] = control
	return nil
}

// mountFUSE returns the device on which the kernel sends the mount's requests.
func mountFUSE(m wire.Mount) (device int, err error) {
	if err := os.MkdirAll(m.Path, 0o755); err != nil {
		return 0, err
	}
	if device, err = syscall.Open("/dev/fuse", syscall.O_RDWR|syscall.O_CLOEXEC, 0); err != nil {
		return 0, fmt.Errorf("open /dev/fuse: %w", err)
	}
	flags := uintptr(syscall.MS_NOSUID | syscall.MS_NODEV)
	if m.ReadOnly {
		flags |= syscall.MS_RDONLY
	}
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions,max_read=%d", device, volumefs.MaxRead)
	if err := syscall.Mount(m.VolumeID, m.Path, "fuse", flags, options); err != nil {
		syscall.Close(device)
		return 0, err
	}
	return device, nil
}

// startVolumeServer starts a process that can see neither /proc nor a volume. Go's runtime reads /proc/self/mountinfo
// as it starts, and on gVisor that waits for every volume that is in use, the server's own too.
func startVolumeServer(device int, processes *reaper) (control int, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer syscall.Close(pair[1])
	_, err = processes.spawn(agentProgram, []string{agentProgram, volumefs.Command}, &syscall.ProcAttr{
		Dir:   "/",
		Files: []uintptr{0, 1, 2, uintptr(device), uintptr(pair[1])},
		Sys:   &syscall.SysProcAttr{Chroot: agentDir, Setsid: true},
	}, func(syscall.WaitStatus) {})
	if err != nil {
		syscall.Close(pair[0])
	}
	return pair[0], err
}
