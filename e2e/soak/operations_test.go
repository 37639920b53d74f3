//go:build e2e

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

type operation struct {
	name string
	// weight is its share of the mix, in percent.
	weight int
	run    func(*user, context.Context) error
}

var operations = []operation{
	{"write", 14, (*user).write},
	{"command", 12, (*user).command},
	{"verify", 14, (*user).verify},
	{"label", 8, (*user).relabel},
	{"volume write", 4, (*user).writeVolume},
	{"freeze", 10, (*user).freeze},
	{"resume", 10, (*user).resume},
	{"suspend", 7, (*user).suspend},
	{"deadline that suspends", 3, (*user).suspendAtDeadline},
	{"deadline that ends", 1, (*user).endAtDeadline},
	{"checkpoint", 5, (*user).checkpoint},
	{"rollback", 4, (*user).rollback},
	{"fork", 3, (*user).fork},
	{"delete and create", 5, (*user).replace},
}

// create repeats one idempotency key, so a second sandbox would be left at the end.
func (u *user) create(ctx context.Context) error {
	return u.retry(client.WithIdempotencyKey(ctx, u.step), func(ctx context.Context) error {
		sb, err := u.c.CreateSandbox(ctx, v1.CreateSandboxRequest{})
		if err == nil {
			u.adopt(sb, files{})
		}
		return err
	})
}

// delete first checks that no snapshot of the sandbox was ever beyond healing.
func (u *user) delete(ctx context.Context, id string) error {
	err := u.retry(ctx, func(ctx context.Context) error {
		events, err := client.Collect(u.c.Events(ctx, id))
		if i := slices.IndexFunc(events, func(e v1.Event) bool { return e.Type == "snapshot_damaged" }); i >= 0 {
			return fmt.Errorf("a snapshot was reported damaged: %+v", events[i])
		}
		return err
	})
	if err != nil {
		return err
	}
	repeat := false
	return u.retry(ctx, func(ctx context.Context) error {
		err := u.c.DeleteSandbox(ctx, id)
		if repeat && v1.CodeOf(err) == v1.CodeSandboxNotFound {
			return nil
		}
		repeat = true
		return err
	})
}

func (u *user) replace(ctx context.Context) error {
	if err := u.verify(ctx); err != nil {
		return err
	}
	if err := u.delete(ctx, u.box.id); err != nil {
		return err
	}
	return u.create(ctx)
}

// note makes the step's file by request.
func (u *user) note(ctx context.Context, request func(ctx context.Context, path string) error) error {
	u.box.may = append(u.box.may, u.step)
	err := u.waking(ctx, func(ctx context.Context) error { return request(ctx, notes+"/"+u.step) })
	if err == nil {
		u.box.must = append(u.box.must, u.step)
	}
	return err
}

func (u *user) write(ctx context.Context) error {
	return u.note(ctx, func(ctx context.Context, path string) error {
		_, err := u.c.Files(u.box.id).Write(ctx, path, strings.NewReader(u.step), 0)
		return err
	})
}

func (u *user) command(ctx context.Context) error {
	return u.note(ctx, func(ctx context.Context, path string) error {
		result, err := u.c.Exec(ctx, u.box.id, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"touch", path}}})
		if err == nil && result.ExitCode != 0 {
			err = fmt.Errorf("the command ended with %+v", result)
		}
		return err
	})
}

func (u *user) relabel(ctx context.Context) error {
	if err := u.retry(ctx, u.observe); err != nil {
		return err
	}
	u.box.label = u.step
	return u.retry(ctx, func(ctx context.Context) error {
		_, err := u.c.UpdateSandbox(ctx, u.box.id, v1.UpdateSandboxRequest{Labels: map[string]string{"note": u.step}})
		return err
	})
}

// reachDeadline gives the sandbox a short while to run, and returns once it has been suspended. An ending is its error.
func (u *user) reachDeadline(ctx context.Context, action string) error {
	if err := u.verify(ctx); err != nil {
		return err
	}
	timeout := v1.Seconds(0.05 + u.random.Float64()/2)
	return u.waking(ctx, func(ctx context.Context) error {
		// An unanswered try may have set a deadline, which may have passed.
		sb, err := u.c.UpdateSandbox(ctx, u.box.id, v1.UpdateSandboxRequest{Timeout: new(v1.Seconds)})
		if err == nil {
			_, err = u.c.ResumeSandbox(ctx, sb.ID, v1.ResumeRequest{})
		}
		if err == nil {
			sb, err = u.c.UpdateSandbox(ctx, sb.ID, v1.UpdateSandboxRequest{Timeout: &timeout, Lifecycle: v1.LifecycleSettings{OnTimeout: action}})
		}
		// One that died while it was frozen for another try at its suspend stays suspended, with the deadline that has passed.
		for err == nil && sb.Ending == nil && (action == "end" || sb.State != v1.StateSuspended || sb.StateSince.Before(sb.Deadline)) {
			time.Sleep(100 * time.Millisecond)
			sb, err = u.c.Sandbox(ctx, sb.ID)
		}
		if err != nil {
			return err
		}
		return u.observe(ctx)
	})
}

func (u *user) suspendAtDeadline(ctx context.Context) error {
	if err := u.reachDeadline(ctx, "suspend"); err != nil {
		return err
	}
	u.box.suspended = true
	return u.secure(ctx)
}

func (u *user) endAtDeadline(ctx context.Context) error {
	u.box.doomed = true
	return cmp.Or(u.reachDeadline(ctx, "end"), errors.New("it outlived its deadline"))
}

func (u *user) writeVolume(ctx context.Context) error {
	u.onVolume = append(u.onVolume, u.step)
	return u.retry(ctx, func(ctx context.Context) error {
		_, err := u.c.VolumeFiles(u.volume).Write(ctx, "/"+u.step, strings.NewReader(u.step), 0)
		return err
	})
}

func (u *user) pause(ctx context.Context, depth string) error {
	return u.retry(ctx, func(ctx context.Context) error {
		_, err := u.c.PauseSandbox(ctx, u.box.id, v1.PauseRequest{Depth: depth})
		return err
	})
}

func (u *user) freeze(ctx context.Context) error { return u.pause(ctx, v1.DepthFreeze) }

func (u *user) suspend(ctx context.Context) error {
	if err := u.pause(ctx, v1.DepthSuspend); err != nil {
		return err
	}
	u.box.suspended = true
	return u.secure(ctx)
}

func (u *user) resume(ctx context.Context) error {
	if err := u.retry(ctx, u.observe); err != nil {
		return err
	}
	return u.waking(ctx, func(ctx context.Context) error {
		_, err := u.c.ResumeSandbox(ctx, u.box.id, v1.ResumeRequest{})
		return err
	})
}

func (u *user) checkpoint(ctx context.Context) error {
	var snap *v1.Snapshot
	// It wakes a sandbox that was sent back to its template.
	err := u.waking(ctx, func(ctx context.Context) (err error) {
		snap, err = u.c.Checkpoint(ctx, u.box.id, v1.CheckpointRequest{})
		return err
	})
	if err == nil {
		err = u.secure(ctx)
	}
	if err == nil {
		u.box.checkpoints = append(u.box.checkpoints, checkpoint{snap.ID, u.box.clone()})
	}
	return err
}

// rollback goes back to a random checkpoint, and checks the files before and after.
func (u *user) rollback(ctx context.Context) error {
	b, pick := &u.box, u.random.Uint32()
	if len(b.checkpoints) == 0 {
		if err := u.checkpoint(ctx); err != nil {
			return err
		}
		if err := u.write(ctx); err != nil {
			return err
		}
	}
	if err := u.verify(ctx); err != nil {
		return err
	}
	return u.rollBackTo(ctx, b.checkpoints[int(pick)%len(b.checkpoints)])
}

func (u *user) rollBackTo(ctx context.Context, to checkpoint) error {
	b := &u.box
	err := u.waking(ctx, func(ctx context.Context) error {
		sb, err := u.c.Rollback(ctx, b.id, to.id)
		if err != nil {
			return err
		}
		if sb.Generation <= b.generation || sb.Rewind == nil || sb.Rewind.SnapshotID != to.id {
			return fmt.Errorf("generation %d became %d, with the rewind %+v", b.generation, sb.Generation, sb.Rewind)
		}
		b.generation, b.files, b.durable = sb.Generation, to.clone(), slices.Clone(to.must)
		if b.ended { // Its end may have cut a change of label short.
			b.label, b.ended, b.doomed = sb.Labels["note"], false, false
		}
		return nil
	})
	if err != nil {
		return err
	}
	return u.verify(ctx)
}

// fork carries on in a copy, and deletes its parent and the copies of unanswered tries.
func (u *user) fork(ctx context.Context) error {
	labels := map[string]string{"fork": u.step}
	var forks, made []v1.Sandbox
	err := u.waking(ctx, func(ctx context.Context) (err error) {
		forks, err = u.c.Fork(ctx, u.box.id, v1.ForkRequest{Labels: labels})
		return err
	})
	if err == nil {
		err = u.retry(ctx, u.observe)
	}
	if listed := u.retry(ctx, func(ctx context.Context) (err error) {
		made, err = client.Collect(u.c.Sandboxes(ctx, client.SandboxFilter{Labels: labels}))
		return err
	}); listed != nil {
		return listed
	}
	if err == nil {
		made = append(made, v1.Sandbox{ID: u.box.id})
		u.adopt(&forks[0], u.box.files)
		u.box.mortal = true
	}
	for _, sb := range made {
		if sb.ID == u.box.id {
			continue
		}
		if err := u.delete(ctx, sb.ID); err != nil {
			return err
		}
	}
	return err
}
