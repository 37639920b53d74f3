// Package hostcmd starts the host's programs so that none can change the host's mounts.
package hostcmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Command is [exec.CommandContext] for a program that gets a private copy of
// the mounts. Whatever it mounts goes when it does. Callers may add to its SysProcAttr.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if canMount() {
		// Unlike a clone flag, this one also makes every mount of the copy private.
		cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS
	}
	return cmd
}

// canMount reports whether this process may mount. One that may not can't make
// a mount namespace either, and needs none.
func canMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// LookPath finds a program in PATH, or in the system directories that PATH may lack.
func LookPath(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: `brig doctor` names its package", name)
}

// Run runs a [Command] that [LookPath] finds, and puts its output in the error if it fails.
func Run(ctx context.Context, name string, args ...string) error {
	return run(ctx, Command, name, args)
}

// Mount runs mount(8) among the host's own mounts. It is for a mount that brig means to leave there.
func Mount(ctx context.Context, args ...string) error {
	return run(ctx, exec.CommandContext, "mount", args)
}

func run(ctx context.Context, command func(context.Context, string, ...string) *exec.Cmd, name string, args []string) error {
	path, err := LookPath(name)
	if err != nil {
		return err
	}
	if output, err := command(ctx, path, args...).CombinedOutput(); err != nil {
		return errors.Join(fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(output)), context.Cause(ctx))
	}
	return nil
}
