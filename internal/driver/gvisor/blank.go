package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// cleanupTimeout bounds the undoing of a failed start.
const cleanupTimeout = time.Minute

// blankEnv suits a sentry until it is assigned a guest and has started it: one thread, and no
// collection of garbage but for a large snapshot's. The sentry then undoes both.
var blankEnv = []string{"GOMAXPROCS=1", "GOGC=off", "GOMEMLIMIT=48MiB"}

// blank is a machine with no guest yet, which nothing watches.
type blank struct {
	*machine
	// nic is the guest's end of the link. assignment is where a sentry of [assignedFormat] waits for the rest of its flags.
	nic, assignment *os.File
}

// Prepare implements [driver.Driver].
func (d *Driver) Prepare(ctx context.Context, id string, link *network.Link) error {
	b, err := d.newBlank(id, true)
	if err != nil {
		return err
	}
	if err = b.launchUnassigned(link, d.stamp.Build); err == nil {
		err = b.awaitReady(ctx)
	}
	if err != nil {
		b.logCrash()
		return errors.Join(fmt.Errorf("prepare gVisor: %w", err), b.discard(ctx))
	}
	d.blanks.Store(id, b)
	return nil
}

// takeBlank returns the blank that was prepared for id, or nil.
func (d *Driver) takeBlank(id string) *blank {
	found, _ := d.blanks.LoadAndDelete(id)
	b, _ := found.(*blank)
	return b
}

// newBlank makes a machine's directory and cgroup.
func (d *Driver) newBlank(id string, background bool) (*blank, error) {
	if !validID.MatchString(id) {
		return nil, fmt.Errorf("%q is not a machine's id", id)
	}
	b := &blank{machine: d.newMachine(handle{Version: handleVersion, ID: id, HostBoot: d.hostBoot})}
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return nil, err
	}
	_, err := d.cgroups.Create(id, cgroup.Limits{})
	if err == nil && background {
		err = b.group.SetLowPriority(true)
	}
	if err != nil {
		return nil, errors.Join(err, b.discard(context.Background()))
	}
	return b, nil
}

// launchOn is launch in a new namespace at the end of link.
func (b *blank) launchOn(link *network.Link, build string, flags *bootFlags, env ...string) error {
	namespace, err := link.AttachVeth()
	if err != nil {
		return err
	}
	return network.Enter(namespace, func() (err error) {
		if err := b.launch(build, flags, env...); err != nil {
			return err
		}
		b.nic, err = openNIC()
		return err
	})
}

// launchUnassigned starts a sentry that waits for [blank.assign], and exits if this process does.
func (b *blank) launchUnassigned(link *network.Link, build string) error {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	b.assignment = ours
	var flags bootFlags
	defer flags.close()
	flags.file("assign-fd")(theirs, nil)
	flags.file("spec-fd")(jsonFile(guestSpec(sandbox.Resources{})))
	return b.launchOn(link, build, &flags, blankEnv...)
}

// awaitReady waits for the byte with which a sentry says that it has done all that it can.
func (b *blank) awaitReady(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { _ = b.assignment.Close() })
	_, err := b.assignment.Read([]byte{0})
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return connectionFailure("start", err)
	}
	return nil
}

// assign sends flags as one message, a line each. One with no value takes the next descriptor.
func (b *blank) assign(flags *bootFlags) error {
	if flags.err != nil {
		return flags.err
	}
	var lines []string
	var fds []int
	for _, flag := range flags.list {
		lines = append(lines, flag.name+"="+flag.value)
		if flag.file != nil {
			fds = append(fds, int(flag.file.Fd()))
		}
	}
	defer runtime.KeepAlive(flags)
	err := unix.Sendmsg(int(b.assignment.Fd()), []byte(strings.Join(lines, "\n")), unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
	if err != nil {
		return connectionFailure("assign", err)
	}
	return nil
}

// waiting reports whether the sentry still waits for its assignment: it closes that socket only by exiting.
func (b *blank) waiting() bool {
	socket := []unix.PollFd{{Fd: int32(b.assignment.Fd())}}
	_, _ = unix.Poll(socket, 0) // If it fails, so will the assignment.
	return socket[0].Revents == 0
}

func (b *blank) close() { closeAll([]*os.File{b.nic, b.assignment}) }

// discard destroys b, whole or half-made, also after ctx has ended.
func (b *blank) discard(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	defer b.close()
	var unwatched error
	if b.handle.StartTicks != 0 && !b.watched {
		b.destroyed.Store(true)
		unwatched = b.watch() // The watch reaps the sentry.
	}
	return errors.Join(unwatched, b.Destroy(ctx))
}
