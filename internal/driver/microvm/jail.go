package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// A jail's mounts exist only in a namespace of its own, so the host's table of mounts does not grow.

// onSpareThread runs f on a thread that ends with it, and has a root, a directory and a mask of its own.
func onSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
			return
		}
		unix.Umask(0o022)
		done <- f()
	}()
	return <-done
}

func enter(namespace *os.File, kind int) error {
	return os.NewSyscallError("enter "+namespace.Name(), unix.Setns(int(namespace.Fd()), kind))
}

// makeJail makes the jail with all that is the same for every guest of the build, and sets b.mounts.
func (b *blank) makeJail() error {
	vm := &b.setup
	return onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("keep mounts from the host: %w", err)
		}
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
		for _, name := range []string{JailKernel, JailInitramfs, JailModules} {
			path := filepath.Join(vm.Build, name)
			if err := makeReadable(path); err != nil {
				return err
			}
			if err := vm.Expose(path, name); err != nil {
				return err
			}
		}
		if err := b.driver.monitor.Furnish(vm); err != nil {
			return fmt.Errorf("make %s's jail: %w", b.driver.traits.Name, err)
		}
		if err := os.Chown(vm.Jail, vm.UID, vm.UID); err != nil {
			return err
		}
		b.mounts, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	})
}

// makeReadable lets every machine's user read a file. Its directory keeps the host's users out.
func makeReadable(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&0o004 != 0 {
		return err
	}
	return os.Chmod(path, info.Mode()|0o044)
}

// addFiles shows the host's files in the jail under their names, all but [JailDisk] read-only.
// A monitor that runs has had no guest, so its jail can still be trusted.
func (b *blank) addFiles(paths map[string]string) error {
	mounts := map[string]int{}
	for name, path := range paths {
		if name != JailDisk {
			if err := makeReadable(path); err != nil {
				return err
			}
		}
		if err := os.WriteFile(filepath.Join(b.vm.Jail, name), nil, 0o600); err != nil {
			return err
		}
		mount, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("bind "+path, err)
		}
		defer unix.Close(mount)
		mounts[name] = mount
	}
	return onSpareThread(func() error {
		if err := b.enterJail(); err != nil {
			return err
		}
		for name, mount := range mounts {
			if err := unix.MoveMount(mount, "", unix.AT_FDCWD, "."+name, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
				return os.NewSyscallError("mount "+name, err)
			}
			// A copy of a shared mount is its peer.
			if err := unix.Mount("", "."+name, "", unix.MS_PRIVATE, ""); err != nil {
				return os.NewSyscallError("keep "+name+" from the host", err)
			}
			if name != JailDisk {
				if err := makeReadOnly("." + name); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// enterJail makes the jail the calling thread's directory, in the namespace that the monitor has or will get.
func (b *blank) enterJail() error {
	if b.process == nil {
		if err := enter(b.mounts, unix.CLONE_NEWNS); err != nil {
			return err
		}
		return os.NewSyscallError("enter the jail", unix.Chdir(b.vm.Jail))
	}
	// A jailer makes a namespace of its own, in which the jail has no other path.
	root, err := os.Open(fmt.Sprintf("/proc/%d/root", b.vm.PID))
	if err != nil {
		return err
	}
	defer root.Close()
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", b.vm.PID))
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := enter(namespace, unix.CLONE_NEWNS); err != nil {
		return err
	}
	return os.NewSyscallError("enter the jail", unix.Fchdir(int(root.Fd())))
}

// Expose shows the host's file or directory at path in the jail, read-only,
// under name. It may be called only from [Monitor.Furnish].
func (vm *VM) Expose(path, name string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	target := filepath.Join(vm.Jail, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(path, target, "", unix.MS_BIND, ""); err != nil {
		return os.NewSyscallError("bind "+path, err)
	}
	return makeReadOnly(target)
}

func makeReadOnly(mount string) error {
	const flags = unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
	return os.NewSyscallError("make "+mount+" read-only", unix.Mount("", mount, "", flags, ""))
}
