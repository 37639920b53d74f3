package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A process's memory is charged to the cgroup of its first thread. Keeping that
// thread for the main goroutine keeps it out of [Group.Start].
func init() { runtime.LockOSThread() }

// Start starts cmd, which is in the group from its first instruction. It forks
// on the calling thread, so cmd inherits the namespaces of a locked caller.
func (g *Group) Start(cmd *exec.Cmd) error {
	if g.host.unified() {
		return cloneInto(g.file(pids, "."), cmd)
	}
	// Version 1 can't clone into a group, and moving a whole process takes a
	// host-wide lock for milliseconds. A thread that moves itself takes none.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	route, err := g.host.routeTo(g.path)
	if err != nil {
		return err
	}
	if err = moveThread(route.targets); err == nil && route.cloneInto != "" {
		err = cloneInto(route.cloneInto, cmd)
	} else if err == nil {
		err = cmd.Start()
	}
	if stuck := moveThread(route.origins); stuck != nil {
		runtime.LockOSThread() // The thread ends with its goroutine, and runs no other.
		if err == nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
		return errors.Join(err, stuck)
	}
	return err
}

func cloneInto(cgroup string, cmd *exec.Cmd) error {
	dir, err := os.Open(cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

func moveThread(dirs []string) error {
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, writeFile(filepath.Join(dir, "tasks"), "0"))
	}
	return errors.Join(errs...)
}

// Processes returns the ids of the group's living processes: none if the group is gone.
func (g *Group) Processes() ([]int, error) {
	text, err := g.read(freezer, "cgroup.procs")
	if err != nil && !gone(err) {
		return nil, err
	}
	var members []int
	for _, field := range strings.Fields(text) {
		// This process is listed while one of its threads is in Start.
		if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
			members = append(members, pid)
		}
	}
	return members, nil
}

// Freeze returns once none of the group's processes runs. If ctx ends first,
// the group is thawed again.
func (g *Group) Freeze(ctx context.Context) error {
	err := poll(ctx, func() (bool, error) {
		// Version 1 retries the processes that it could not freeze only when it is asked again.
		if err := g.setFrozen(true); err != nil {
			return false, err
		}
		return g.Frozen()
	})
	if err != nil {
		return errors.Join(fmt.Errorf("freeze %s: %w", g.path, err), g.Thaw())
	}
	return nil
}

// Thaw undoes Freeze.
func (g *Group) Thaw() error { return g.setFrozen(false) }

func (g *Group) setFrozen(frozen bool) error {
	switch {
	case g.host.unified() && frozen:
		return g.write(freezer, "cgroup.freeze", "1")
	case g.host.unified():
		return g.write(freezer, "cgroup.freeze", "0")
	case frozen:
		return g.write(freezer, "freezer.state", "FROZEN")
	default:
		return g.write(freezer, "freezer.state", "THAWED")
	}
}

// Frozen reports whether all of the group's processes are frozen.
func (g *Group) Frozen() (bool, error) {
	if g.host.unified() {
		frozen, err := g.field(freezer, "cgroup.events", "frozen")
		return frozen == 1, err
	}
	state, err := g.read(freezer, "freezer.state")
	return state == "FROZEN", err
}

// Kill ends every process in the group, frozen or not, and waits until they are gone.
func (g *Group) Kill(ctx context.Context) error {
	return poll(ctx, g.killOnce)
}

// BeginKill is Kill without the wait. It misses the processes that are forked meanwhile.
func (g *Group) BeginKill() error {
	_, err := g.killOnce()
	return err
}

func (g *Group) killOnce() (empty bool, err error) {
	members, err := g.Processes()
	if err != nil || len(members) == 0 {
		return true, err
	}
	if err := g.killMembers(members); err != nil {
		return false, err
	}
	// Under version 1 a frozen process dies only once it is thawed.
	if err := g.Thaw(); !gone(err) {
		return false, err
	}
	return true, nil
}

// killMembers kills those of the candidates that are in the group. It opens a pidfd
// for each before it checks, so that it never signals another process with a reused id.
func (g *Group) killMembers(candidates []int) error {
	const batchSize = 64
	for batch := range slices.Chunk(candidates, batchSize) {
		held := map[int]int{}
		for _, pid := range batch {
			if fd, err := unix.PidfdOpen(pid, 0); err == nil {
				held[pid] = fd
			}
		}
		members, err := g.Processes()
		for pid, fd := range held {
			if slices.Contains(members, pid) {
				_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
			}
			_ = unix.Close(fd)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Remove kills the group's processes and removes it, whole or half-made. It may be repeated.
func (g *Group) Remove(ctx context.Context) error {
	if err := g.Kill(ctx); err != nil {
		return fmt.Errorf("kill %s: %w", g.path, err)
	}
	return poll(ctx, func() (bool, error) {
		// A group is busy until the last thread of a killed process has left.
		err := removeDirs(g.host.dirs(g.path))
		if errors.Is(err, unix.EBUSY) {
			return false, nil
		}
		return true, err
	})
}

func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

// poll calls done, at growing intervals, until it reports true or fails.
func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
