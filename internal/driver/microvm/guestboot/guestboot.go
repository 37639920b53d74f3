// Package guestboot is the part of brig-guest that only a microVM runs: it
// turns a freshly booted kernel into a sandbox, and loads modules on demand.
package guestboot

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// The contents of the initramfs. Init and Modprobe are links to Agent.
const (
	Init     = "/init"
	Agent    = toolsDir + "/brig-guest"
	Modprobe = toolsDir + "/modprobe"
	// EarlyModules holds the modules that every boot needs, to be loaded in name order.
	EarlyModules = "/early"
)

// FailurePrefix starts the console line that says why a boot failed.
const FailurePrefix = "brig-guest: boot: "

const (
	toolsDir   = "/.brig"
	modulesDir = toolsDir + "/modules"

	// The drives, in the order in which a monitor attaches them.
	rootDrive     = "/dev/vda"
	writableDrive = "/dev/vdb"
	modulesDrive  = "/dev/vdc"

	newRoot = "/sysroot"
)

// Run does the job that the program's name asks for. As a VM's init it returns
// the upper layer of the sandbox's root once that is in place, as modprobe it
// never returns, and otherwise it does nothing.
func Run() (upper *os.File) {
	switch {
	case os.Args[0] == Init && os.Getpid() == 1:
		var err error
		if upper, err = boot(); err != nil {
			fmt.Fprintln(os.Stderr, FailurePrefix+err.Error())
			_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // Drain the console before the kernel panics.
			os.Exit(1)
		}
		os.Args = []string{Agent}
	case path.Base(os.Args[0]) == path.Base(Modprobe):
		if err := modprobe(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, "modprobe:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	return upper
}

func boot() (upper *os.File, err error) {
	defer unix.Umask(unix.Umask(0))
	// No path leads there once the root is switched.
	openUpper := func() (err error) {
		upper, err = os.Open("/disk/upper")
		return err
	}
	for _, step := range []func() error{
		mountKernelFileSystems, loadModules, mountRoot, openUpper, switchRoot, populateDev, tuneKernel, bringUpLinks,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return upper, nil
}

func loadModules() error {
	early, err := os.ReadDir(EarlyModules)
	if err != nil {
		return err
	}
	for _, module := range early {
		if err := insertModule(path.Join(EarlyModules, module.Name()), ""); err != nil {
			return err
		}
	}
	if err := mountAll(mount{modulesDrive, modulesDir, "erofs", unix.MS_RDONLY, ""}); err != nil {
		return err
	}
	if err := sysctl("kernel/modprobe", Modprobe); err != nil {
		return err
	}
	// A sandbox works without these, so an operator's kernel may lack them.
	for _, name := range []string{"virtio_rng", "virtio_balloon"} {
		_ = modprobe([]string{name})
	}
	return nil
}

func tuneKernel() error {
	return errors.Join(
		// Images expect what container runtimes allow every user.
		sysctl("net/ipv4/ping_group_range", "0 2147483647"),
		sysctl("net/ipv4/ip_unprivileged_port_start", "0"),
		// As in a container on a large host, a program may reserve more memory than it can use.
		sysctl("vm/overcommit_memory", "1"),
	)
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/"+name, []byte(value), 0)
}
