//go:build e2e

package soak

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

// notes is the directory in which each write makes a file with a new name, so no loss is ever covered up.
const notes = "/tmp"

// files has the names that a state must have, and all that it may have.
type files struct{ must, may []string }

func (f files) clone() files { return files{slices.Clone(f.must), slices.Clone(f.may)} }

// box is what the server has promised about one sandbox.
type box struct {
	id         string
	generation int64
	// files holds until the generation grows. durable holds whatever happens.
	files
	durable     []string
	checkpoints []checkpoint
	label       string
	// suspended is set from an acknowledged suspend until a request that may wake it.
	suspended bool
	// mortal is set for a fork that may have no snapshot yet, which a death ends.
	mortal bool
	// doomed is set while it may have a deadline that ends it, and ended from its end until a rollback.
	doomed, ended bool
}

type checkpoint struct {
	id string
	files
}

// adopt makes a new sandbox, which begins with the given files, the user's own.
func (u *user) adopt(sb *v1.Sandbox, with files) {
	u.box = box{id: sb.ID, generation: 1, files: with.clone(), durable: slices.Clone(with.must), label: sb.Labels["note"]}
}

// observe checks the sandbox's record. A rewind that is fully reported excuses the loss of what was not durable.
func (u *user) observe(ctx context.Context) error {
	b := &u.box
	sb, err := u.c.Sandbox(ctx, b.id)
	switch {
	case err != nil:
		return err
	case sb.Ending != nil:
		return &v1.Error{Code: v1.CodeSandboxGone, Cause: sb.Ending.Cause, Message: "it has ended: " + sb.Ending.Detail}
	case sb.Labels["note"] != b.label:
		return fmt.Errorf("its label is %q, not the acknowledged %q", sb.Labels["note"], b.label)
	case b.suspended && sb.State != v1.StateSuspended:
		return fmt.Errorf("it is %s after an acknowledged suspend", sb.State)
	case sb.Generation < b.generation:
		return fmt.Errorf("its generation went from %d back to %d", b.generation, sb.Generation)
	case sb.Generation == b.generation:
		return nil
	case sb.Rewind == nil || sb.Rewind.Cause != "runtime_died":
		return fmt.Errorf("generation %d has the rewind %+v", sb.Generation, sb.Rewind)
	}
	events, err := client.Collect(u.c.Events(ctx, b.id))
	if err != nil {
		return err
	}
	for ; b.generation < sb.Generation; b.generation++ {
		if !slices.ContainsFunc(events, func(e v1.Event) bool {
			return e.Type == "rewound" && e.Generation == b.generation+1 && e.PlatformFault
		}) {
			return fmt.Errorf("no event reports generation %d", b.generation+1)
		}
		u.count("rewinds reported")
	}
	b.must = slices.Clone(b.durable)
	return nil
}

// secure notes that the server has just acknowledged a snapshot.
func (u *user) secure(ctx context.Context) error {
	err := u.retry(ctx, u.observe)
	u.box.durable, u.box.mortal = slices.Clone(u.box.must), false
	return err
}

// verify compares the sandbox's files with the model.
func (u *user) verify(ctx context.Context) error {
	b := &u.box
	var found []v1.FileInfo
	err := u.waking(ctx, func(ctx context.Context) (err error) {
		found, err = u.c.Files(b.id).List(ctx, notes, 1)
		return err
	})
	if err == nil {
		err = u.retry(ctx, u.observe)
	}
	if err != nil {
		return err
	}
	names := make([]string, len(found))
	for i, file := range found {
		if names[i] = file.Name; !slices.Contains(b.may, file.Name) {
			return fmt.Errorf("%s is there, though it was undone or is another's", file.Name)
		}
	}
	for _, name := range b.must {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%s is lost in generation %d (durable: %t)", name, b.generation, slices.Contains(b.durable, name))
		}
	}
	return nil
}
