package microvm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The names of files in every jail. A snapshot records some, so none may change.
const (
	JailKernel    = "/vmlinux"
	JailInitramfs = "/initramfs"
	JailRoot      = "/root.erofs"
	JailDisk      = "/disk"
	JailModules   = "/modules.erofs"
	// JailMemory is the guest's memory at the start: read-only, and shared with its clones.
	JailMemory = "/memory"
	// JailState is the state of the devices, present when restoring.
	JailState = "/state"
	// JailSocket is where the monitor listens for [VM.Dial].
	JailSocket = "/control.sock"
)

// Drive is one of a guest's block devices.
type Drive struct {
	ID, Path string
	ReadOnly bool
}

// Drives lists the block devices in the order in which the guest expects them.
var Drives = []Drive{{"root", JailRoot, true}, {"disk", JailDisk, false}, {"modules", JailModules, true}}

// Monitor controls the program that runs a guest. It keeps no state about a
// VM. The context of each call ends if the program dies.
type Monitor interface {
	Traits() Traits
	// Furnish adds what the monitor needs to vm.Jail, whatever its guest will be.
	Furnish(vm *VM) error
	// Command returns the command that starts the monitor, confined to vm.Jail
	// as vm.UID, with its guest not yet running. It is called on the thread that
	// starts the command and then ends: one that it may change, which is in the
	// link's network namespace and in a mount namespace that holds the jail's
	// files. The caller closes the command's Stdin and ExtraFiles.
	Command(vm *VM) (*exec.Cmd, error)
	// Launch boots the guest, or restores it if vm.Restoring, and lets it run.
	Launch(ctx context.Context, vm *VM) error
	// Pause and Resume may be repeated.
	Pause(ctx context.Context, vm *VM) error
	Resume(ctx context.Context, vm *VM) error
	// Save writes a paused guest to existing files.
	Save(ctx context.Context, vm *VM, to SaveTarget) error
}

// Traits are the fixed facts about a monitor.
type Traits struct {
	// Name is the runtime's.
	Name string
	// Version is covered by the build's hash, beside the content of Programs.
	Version string
	// Programs are kept with each build: paths by their names in [VM.Build].
	Programs map[string]string
	// Emulated is set if the guest's CPU is.
	Emulated bool
	// KernelArgs are added to those that every guest gets.
	KernelArgs string
	// OverheadMiB is the memory that the monitor may use beyond its guest's.
	OverheadMiB int
	// StartsEmpty is set if Command needs neither the guest's size nor its files.
	StartsEmpty bool
	// DiffsFromLastSave is set if the monitor logs the pages that change, and Save empties that log.
	// Otherwise Save finds those that differ from [JailMemory], and writes the ones whose sums have changed.
	DiffsFromLastSave bool
}

// SaveTarget names the files that [Monitor.Save] fills.
type SaveTarget struct {
	// State is empty. Memory holds what Save's changes are relative to, unless Full is set.
	State, Memory string
	// Full asks for every page. It is set only for monitors with DiffsFromLastSave.
	Full bool
	// Sums is a file that is Save's own, for monitors without DiffsFromLastSave. It is
	// missing, or as the Save that wrote Memory left it.
	Sums string
}

// RateLimits bound what one guest may ask of the host. Zero is no limit.
type RateLimits struct {
	DiskMiBps, DiskIOPS, NetworkMiBps int
}

// VM is what a monitor knows of one machine.
type VM struct {
	ID string
	// Dir is the machine's directory, and Jail is Dir/NAME/ID/root, as
	// Firecracker's jailer lays it out. The monitor owns the jail, so nothing in it is trusted.
	Dir, Jail string
	// UID is the machine's own user and group.
	UID int
	// PID is the monitor's, once it has started.
	PID       int
	Resources sandbox.Resources

	// These are set for Furnish, Command and Launch alone.
	Build      string
	Tap        string
	KernelArgs string
	Limits     RateLimits
	Restoring  bool
}

// Dial connects to the monitor's socket, and waits for it to appear. The
// connection closes when ctx ends.
func (vm *VM) Dial(ctx context.Context) (net.Conn, error) {
	for delay := 200 * time.Microsecond; ; delay = min(delay*5/4, 20*time.Millisecond) {
		conn, err := vm.dialOnce(ctx)
		if err == nil {
			return &contextConn{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}, nil
		}
		if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EAGAIN) {
			return nil, fmt.Errorf("connect to the monitor: %w", err)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(delay):
		}
	}
}

// dialOnce goes through a descriptor, because the path may be too long for a
// socket address, and because a link put there must not be followed.
func (vm *VM) dialOnce(ctx context.Context) (net.Conn, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, filepath.Join(vm.Jail, JailSocket),
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}

type contextConn struct {
	net.Conn
	stop func() bool
}

func (c *contextConn) Close() error {
	c.stop()
	return c.Conn.Close()
}

// AllowWrite lets the monitor write the file at path under a name in its jail,
// until revoke is called.
func (vm *VM) AllowWrite(path, name string) (revoke func(), err error) {
	inJail := filepath.Join(vm.Jail, name)
	revoke = func() {
		_ = os.Remove(inJail)
		_ = os.Chown(path, 0, 0)
	}
	_ = os.Remove(inJail) // A server that died may have left one.
	err = os.Chown(path, vm.UID, vm.UID)
	if err == nil {
		err = os.Link(path, inJail)
	}
	if err != nil {
		revoke()
		return nil, err
	}
	return revoke, nil
}
