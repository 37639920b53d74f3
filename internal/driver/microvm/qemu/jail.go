package qemu

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver/microvm"
)

// Command implements [microvm.Monitor]. QEMU never runs as root: it is in its
// jail, as the machine's user, from its first instruction.
func (m *Monitor) Command(vm *microvm.VM) (_ *exec.Cmd, err error) {
	var files []*os.File
	defer func() {
		if err != nil {
			for _, f := range files {
				_ = f.Close()
			}
		}
	}()
	openers := []func() (*os.File, error){
		func() (*os.File, error) { return os.Open(filepath.Join(vm.Jail, microvm.JailMemory)) },
		func() (*os.File, error) { return openTap(vm.Tap) },
	}
	if vm.Restoring {
		openers = append(openers, func() (*os.File, error) { return os.Open(filepath.Join(vm.Jail, microvm.JailState)) })
	}
	for _, open := range openers {
		f, err := open()
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	// Standard input also feeds the serial port, which must find nothing to read.
	if _, err := files[0].Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	if err := answerMemoryOpenWithStdin(); err != nil {
		return nil, err
	}
	cmd := exec.Command(m.path, m.args(vm)...)
	cmd.Stdin, cmd.ExtraFiles = files[0], files[1:]
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: vm.Jail, Credential: &syscall.Credential{Uid: uint32(vm.UID), Gid: uint32(vm.UID)}}
	return cmd, nil
}

// Furnish implements [microvm.Monitor]. It adds QEMU itself, its libraries and firmware, and its devices.
func (m *Monitor) Furnish(vm *microvm.VM) error {
	prefix := filepath.Dir(filepath.Dir(m.path))
	paths := []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", m.path}
	for _, dir := range []string{"lib", "share/qemu"} {
		if path := filepath.Join(prefix, dir); !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		if err := vm.Expose(path, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}

	devices := map[string]uint64{"null": unix.Mkdev(1, 3), "urandom": unix.Mkdev(1, 9)}
	if !m.traits.Emulated {
		devices["kvm"] = unix.Mkdev(10, 232)
	}
	if err := os.Mkdir(filepath.Join(vm.Jail, "dev"), 0o755); err != nil {
		return err
	}
	for name, number := range devices {
		path := filepath.Join(vm.Jail, "dev", name)
		if err := unix.Mknod(path, unix.S_IFCHR|0o600, int(number)); err != nil {
			return fmt.Errorf("make /dev/%s: %w", name, err)
		}
		if err := os.Chown(path, vm.UID, vm.UID); err != nil {
			return fmt.Errorf("make /dev/%s: %w", name, err)
		}
	}
	return nil
}

func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open /dev/net/tun", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("attach to the tap", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// answerMemoryOpenWithStdin keeps QEMU from ever holding a writable descriptor
// of the memory file, through which one guest could change all of its clones.
//
// QEMU before 8.2 can't be told to open that file read-only, although it maps
// it privately. It is the only file that QEMU opens with the flags O_RDWR and
// nothing else. So a seccomp filter on the calling thread, which QEMU inherits,
// skips that call and makes it return 0: standard input, which is the file,
// opened read-only. Were the filter to miss, the read-only mount would refuse.
func answerMemoryOpenWithStdin() error {
	const numberAt, thirdArgumentAt = 0, 32 // In struct seccomp_data.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: numberAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_OPENAT, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: thirdArgumentAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.O_RDWR, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
