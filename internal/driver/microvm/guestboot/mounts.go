package guestboot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

type mount struct {
	source, target, fsType string
	flags                  uintptr
	options                string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.fsType, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func mountKernelFileSystems() error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	return mountAll(
		mount{"proc", "/proc", "proc", inert, ""},
		mount{"sysfs", "/sys", "sysfs", inert, ""},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", inert, ""},
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		mount{"mqueue", "/dev/mqueue", "mqueue", inert, ""},
	)
}

// mountRoot lays the writable disk over the template's image. One directory of
// that disk stays outside the overlay, for programs that make overlays of their own.
func mountRoot() error {
	if err := mountAll(
		mount{rootDrive, "/image", "erofs", unix.MS_RDONLY, ""},
		mount{writableDrive, "/disk", "ext4", unix.MS_NOATIME, "noinit_itable"},
	); err != nil {
		return err
	}
	for _, dir := range []string{"/disk/upper", "/disk/work", "/disk/plain"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return mountAll(
		mount{"overlay", newRoot, "overlay", unix.MS_NOATIME,
			"lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on,index=off,xino=on"},
		mount{"/disk/plain", toolsDir + "/disk", "", unix.MS_BIND, ""},
		mount{toolsDir, newRoot + toolsDir, "", unix.MS_BIND | unix.MS_REC, ""},
		mount{"", newRoot + toolsDir, "", unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY, ""},
		mount{"tmpfs", newRoot + "/run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"},
	)
}

// switchRoot moves the new root over the initramfs, which pivot_root refuses
// to leave. Container runtimes can then pivot from it in turn.
func switchRoot() error {
	for _, dir := range []string{"/proc", "/sys", "/dev"} {
		if err := mountAll(mount{dir, newRoot + dir, "", unix.MS_MOVE, ""}); err != nil {
			return err
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := mountAll(mount{".", "/", "", unix.MS_MOVE, ""}); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return os.Chdir("/")
}

// populateDev adds what udev would. Opening one of these nodes loads its driver.
func populateDev() error {
	const miscMajor = 10
	if err := os.MkdirAll("/dev/net", 0o755); err != nil {
		return err
	}
	for _, node := range []struct {
		path  string
		minor uint32
		mode  fs.FileMode
	}{{"/dev/fuse", 229, 0o666}, {"/dev/net/tun", 200, 0o666}, {"/dev/loop-control", 237, 0o660}} {
		err := unix.Mknod(node.path, unix.S_IFCHR, int(unix.Mkdev(miscMajor, node.minor)))
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("make %s: %w", node.path, err)
		}
		if err := os.Chmod(node.path, node.mode); err != nil {
			return err
		}
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
	)
}
