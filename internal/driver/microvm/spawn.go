package microvm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// spawn starts the monitor in its jail and on its link, sets the machine's PID, and begins to watch it.
func (b *blank) spawn() error {
	defer b.mounts.Close()
	link, err := os.Open(b.link.NamespacePath())
	if err != nil {
		return err
	}
	defer link.Close()
	output, err := b.console.create(b.file(consoleFile))
	if err != nil {
		return err
	}
	defer output.Close()
	err = onSpareThread(func() error {
		if err := errors.Join(enter(link, unix.CLONE_NEWNET), enter(b.mounts, unix.CLONE_NEWNS)); err != nil {
			return err
		}
		return b.startMonitor(&b.setup, output)
	})
	var proc *process
	if err == nil {
		b.vm.PID, b.handle.PID, b.isChild = b.setup.PID, b.setup.PID, true
		proc, err = openProcess(b.vm.PID)
	}
	if err != nil {
		b.console.close()
		return err
	}
	b.watch(proc)
	return nil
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
