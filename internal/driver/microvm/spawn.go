package microvm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
)

// spawn starts the machine's monitor, sets vm.PID, and begins to watch it.
func (m *machine) spawn(vm *VM, spec driver.Spec) error {
	shared := map[string]string{
		JailKernel:    filepath.Join(vm.Build, JailKernel),
		JailInitramfs: filepath.Join(vm.Build, JailInitramfs),
		JailModules:   filepath.Join(vm.Build, JailModules),
		JailRoot:      spec.Root.Path,
		JailMemory:    m.file(memoryFile),
	}
	if vm.Restoring {
		shared[JailState] = filepath.Join(spec.From, stateFile)
	}
	output, err := m.console.create(m.file(consoleFile))
	if err != nil {
		return err
	}
	defer output.Close()

	// The jail's mounts exist only in the namespace of a thread that is never
	// unlocked, and so in its child: the host's mount table does not grow.
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		err := m.enterNamespaces(spec.Link.NamespacePath())
		if err == nil {
			err = populateJail(vm, shared, m.file(diskFile))
		}
		if err == nil {
			err = m.startMonitor(vm, output)
		}
		started <- err
	}()
	if err := <-started; err != nil {
		m.console.close()
		return err
	}
	m.vm.PID, m.handle.PID, m.isChild = vm.PID, vm.PID, true
	proc, err := openProcess(vm.PID)
	if err != nil {
		m.console.close()
		return err
	}
	m.watch(proc)
	return nil
}

func (m *machine) enterNamespaces(network string) error {
	ns, err := os.Open(network)
	if err != nil {
		return err
	}
	defer ns.Close()
	if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the link's namespace: %w", err)
	}
	if err := m.driver.mounts.enter(); err != nil {
		return err
	}
	unix.Umask(0o022) // The new mount namespace gave this thread a mask of its own.
	return nil
}

// populateJail makes the jail, with the shared files read-only and the disk writable.
func populateJail(vm *VM, shared map[string]string, disk string) error {
	if err := os.MkdirAll(vm.Jail, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(vm.Jail, vm.Jail, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the jail: %w", err)
	}
	// The jail has the monitor's devices, though the pool, and some data directories, are mounted nodev.
	if err := unix.Mount("", vm.Jail, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSUID, ""); err != nil {
		return fmt.Errorf("allow devices in the jail: %w", err)
	}
	for name, path := range shared {
		// Every machine's user must read these. Their directories keep the host's users out.
		info, err := os.Stat(path)
		if err == nil && info.Mode()&0o004 == 0 {
			err = os.Chmod(path, info.Mode()|0o044)
		}
		if err == nil {
			err = vm.Expose(path, name)
		}
		if err != nil {
			return err
		}
	}
	if _, err := vm.bind(disk, JailDisk); err != nil {
		return err
	}
	return os.Chown(vm.Jail, vm.UID, vm.UID)
}

func (m *machine) startMonitor(vm *VM, output *os.File) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("forbid new privileges", err)
	}
	cmd, err := m.driver.monitor.Command(vm)
	if err != nil {
		return err
	}
	defer closeInputs(cmd)
	cmd.Stdout, cmd.Stderr, cmd.Env, cmd.Dir = output, output, []string{}, "/"
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	if err := m.group.Start(cmd); err != nil {
		return err
	}
	vm.PID = cmd.Process.Pid
	// A core dump would put the guest's memory in the host's logs.
	err = errors.Join(cmd.Process.Release(), os.WriteFile(fmt.Sprintf("/proc/%d/coredump_filter", vm.PID), []byte("0"), 0))
	if err == nil && cmd.SysProcAttr.Chroot != "" {
		err = dropHostMounts(vm.Jail)
	}
	return err
}

// dropHostMounts leaves only the jail in the calling thread's mount namespace,
// which a monitor that was merely chrooted still shares.
func dropHostMounts(jail string) error {
	if err := unix.Chdir(jail); err != nil {
		return os.NewSyscallError("enter the jail", err)
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.NewSyscallError("detach the host's mounts", unix.Unmount(".", unix.MNT_DETACH))
}

func closeInputs(cmd *exec.Cmd) {
	if stdin, ok := cmd.Stdin.(io.Closer); ok {
		_ = stdin.Close()
	}
	for _, f := range cmd.ExtraFiles {
		_ = f.Close()
	}
}
