//go:build e2e

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

// user is one client. It has one sandbox at a time, which no other client touches.
type user struct {
	*soak
	name   string
	random *rand.Rand
	box    box
	// step names the operation in progress, and what it writes.
	step string
	// onVolume has the names of the user's acknowledged writes to the volume.
	onVolume []string
}

// excused are the answers that a fault may cause.
var excused = []v1.Code{v1.CodeUnavailable, v1.CodeDiskFull, v1.CodeNoCapacity, v1.CodeRewound}

// retry repeats request until it is acknowledged, or fails in a way that no fault excuses.
// Its timeout starts again when the server does, as the server's hang timeout does.
func (s *soak) retry(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := time.AfterFunc(*waitTimeout, cancel)
	defer timeout.Stop()
	var last error
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		err := request(ctx)
		_, broken := errors.AsType[*client.ConnectionError](err)
		switch code := v1.CodeOf(err); {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("stuck: %w", errors.Join(err, last))
		case broken:
			s.count("repeated: no connection")
			timeout.Reset(*waitTimeout)
		case slices.Contains(excused, code):
			s.count("repeated: " + string(code))
		default:
			return err
		}
		last = err
		time.Sleep(delay)
	}
}

// retry also excuses the silence of a sandbox whose runtime was stopped.
func (u *user) retry(ctx context.Context, request func(context.Context) error) error {
	return u.soak.retry(ctx, func(ctx context.Context) error {
		err := request(ctx)
		if v1.CodeOf(err) == v1.CodeTimeout && u.wasStopped(u.box.id) {
			u.count("timeouts of a stopped runtime")
			return &v1.Error{Code: v1.CodeUnavailable, Message: err.Error()}
		}
		return err
	})
}

// waking is retry for a request that wakes the sandbox.
func (u *user) waking(ctx context.Context, request func(context.Context) error) error {
	u.box.suspended = false
	return u.retry(ctx, request)
}

func (u *user) work(ctx context.Context) error {
	u.step = u.name
	if err := u.create(ctx); err != nil {
		return err
	}
	var deck []operation
	for _, op := range operations {
		deck = append(deck, slices.Repeat([]operation{op}, op.weight)...)
	}
	for step := 0; u.begun.Add(1) <= *total; step++ {
		op := deck[u.random.IntN(len(deck))]
		u.step = fmt.Sprint(u.name, "-", step)
		if err := u.outlive(ctx, op.run(u, ctx)); err != nil {
			return fmt.Errorf("step %d, %s: %w (%s)", step, op.name, err, v1.CodeOf(err))
		}
		u.count("operation: " + op.name)
		u.done.Add(1)
	}
	return nil
}

// outlive carries on after a failure which shows that the sandbox has ended, if something explains that. It returns any other failure.
func (u *user) outlive(ctx context.Context, failure error) error {
	for {
		gone, ok := errors.AsType[*v1.Error](failure)
		switch {
		case !ok || gone.Code != v1.CodeSandboxGone:
			return failure
		case gone.Cause == "runtime_died" && u.box.mortal:
			u.count("ended: a fork, before its first snapshot")
		case gone.Cause == "guest_hung" && u.wasStopped(u.box.id):
			u.count(hangsEnded)
		case gone.Cause == "timeout" && u.box.doomed:
			u.count("ended: at its deadline")
		default:
			return failure
		}
		failure = u.revive(ctx)
	}
}

// revive rolls an ended sandbox back to its last checkpoint, or else replaces it.
func (u *user) revive(ctx context.Context) error {
	u.step += "-again"
	if n := len(u.box.checkpoints); n > 0 {
		u.box.ended = true
		return u.rollBackTo(ctx, u.box.checkpoints[n-1])
	}
	if err := u.delete(ctx, u.box.id); err != nil {
		return err
	}
	return u.create(ctx)
}

// finish checks that the user's sandbox can still be read, suspended, woken and deleted, and reads its volume writes back.
func (u *user) finish(ctx context.Context) error {
	u.step = u.name + "-last"
	for _, run := range []func(context.Context) error{u.verify, u.suspend, u.verify} {
		if err := u.outlive(ctx, run(ctx)); err != nil {
			return err
		}
	}
	for _, name := range u.onVolume {
		if got, err := u.c.VolumeFiles(u.volume).ReadFile(ctx, "/"+name); err != nil || string(got) != name {
			return errors.Join(fmt.Errorf("the volume's %s holds %q", name, got), err)
		}
	}
	return u.delete(ctx, u.box.id)
}
