//go:build e2e

package state

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

var (
	modelSeed  = flag.Uint64("model-seed", 1, "the seed of TestRacingOperationsLoseNothing")
	modelSteps = flag.Int("model-steps", 30, "how many operations each of its workers makes")
)

// modelled is what the model knows of one sandbox. A write makes a file with a
// new name, so the model can tell which files a sandbox must and may have
// though writes race with everything.
type modelled struct {
	id string
	// history is held for writing by a rollback, which alone may take files away.
	history sync.RWMutex

	mu sync.Mutex
	// The fields below are guarded by mu.
	files       bounds
	checkpoints map[string]bounds
	deleted     bool
}

// bounds has the files that were acknowledged, and those that were attempted.
type bounds struct{ must, may []string }

// during returns the bounds of a state that op captured at some moment of its run.
func (m *modelled) during(op func() error) (b bounds, err error) {
	m.history.RLock()
	defer m.history.RUnlock()
	m.locked(func() { b.must = slices.Clone(m.files.must) })
	err = op()
	m.locked(func() { b.may = slices.Clone(m.files.may) })
	return b, err
}

func (m *modelled) locked(fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fn()
}

type model struct {
	c *client.Client

	mu   sync.Mutex
	live []*modelled    // guarded by mu
	done map[string]int // guarded by mu
}

const modelSandboxes = 3

func (w *model) add(id string, files bounds) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.live = append(w.live, &modelled{id: id, files: files, checkpoints: map[string]bounds{}})
}

func (w *model) create(ctx context.Context) error {
	sb, err := w.c.CreateSandbox(ctx, v1.CreateSandboxRequest{Lifecycle: v1.LifecycleSettings{OnTimeout: v1.OnTimeoutSuspend}})
	if err == nil {
		w.add(sb.ID, bounds{})
	}
	return err
}

// trim deletes the oldest sandbox, whatever is being done to it, if there are too many.
func (w *model) trim(ctx context.Context) error {
	w.mu.Lock()
	if len(w.live) <= modelSandboxes {
		w.mu.Unlock()
		return nil
	}
	m := w.live[0]
	w.live = w.live[1:]
	w.done["delete"]++
	w.mu.Unlock()
	m.locked(func() { m.deleted = true })
	return w.c.DeleteSandbox(ctx, m.id)
}

func (w *model) verify(ctx context.Context, m *modelled) error {
	var names []string
	want, err := m.during(func() error {
		files, err := w.c.Files(m.id).List(ctx, "/tmp", 1)
		for _, file := range files {
			if strings.HasPrefix(file.Name, "write-") {
				names = append(names, file.Name)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, name := range want.must {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%s is lost", name)
		}
	}
	for _, name := range names {
		if !slices.Contains(want.may, name) {
			return fmt.Errorf("%s is there, though it was undone or is another's", name)
		}
	}
	return nil
}

var operations = []string{
	"write", "write", "write", "write", "command", "command", "verify", "verify", "freeze", "suspend", "suspend",
	"timeout", "resume", "checkpoint", "checkpoint", "rollback", "rollback", "fork", "create",
}

func (w *model) apply(ctx context.Context, op string, m *modelled, name string) (err error) {
	switch op {
	case "write", "command":
		m.history.RLock()
		defer m.history.RUnlock()
		m.locked(func() { m.files.may = append(m.files.may, name) })
		if op == "write" {
			_, err = w.c.Files(m.id).Write(ctx, "/tmp/"+name, strings.NewReader(name), 0)
		} else {
			// mkdir fails if the command runs twice.
			var result *v1.ExecResult
			result, err = w.c.Exec(ctx, m.id, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"mkdir", "/tmp/" + name}}})
			if err == nil && result.ExitCode != 0 {
				err = fmt.Errorf("exit code %d: %s", result.ExitCode, result.Stderr)
			}
		}
		if err == nil {
			m.locked(func() { m.files.must = append(m.files.must, name) })
		}
	case "verify":
		err = w.verify(ctx, m)
	case "freeze", "suspend":
		_, err = w.c.PauseSandbox(ctx, m.id, v1.PauseRequest{Depth: op})
	case "timeout":
		_, err = w.c.UpdateSandbox(ctx, m.id, v1.UpdateSandboxRequest{Timeout: new(v1.SecondsOf(10 * time.Millisecond))})
	case "resume":
		_, err = w.c.ResumeSandbox(ctx, m.id, v1.ResumeRequest{})
	case "checkpoint":
		var snap *v1.Snapshot
		var files bounds
		if files, err = m.during(func() error { snap, err = w.c.Checkpoint(ctx, m.id, v1.CheckpointRequest{}); return err }); err == nil {
			m.locked(func() { m.checkpoints[snap.ID] = files })
		}
	case "rollback":
		err = w.rollback(ctx, m, name)
	case "fork":
		var forks []v1.Sandbox
		var files bounds
		if files, err = m.during(func() error { forks, err = w.c.Fork(ctx, m.id, v1.ForkRequest{}); return err }); err == nil {
			w.add(forks[0].ID, files)
		}
	case "create":
		err = w.create(ctx)
	}
	return err
}

func (w *model) rollback(ctx context.Context, m *modelled, name string) error {
	var id string
	var files bounds
	m.locked(func() {
		for id, files = range m.checkpoints {
			break
		}
	})
	if id == "" {
		if err := w.apply(ctx, "checkpoint", m, name); err != nil {
			return err
		}
		return w.rollback(ctx, m, name)
	}
	m.history.Lock()
	defer m.history.Unlock()
	_, err := w.c.Rollback(ctx, m.id, id)
	m.locked(func() { m.files = bounds{slices.Clone(files.must), slices.Clone(files.may)} })
	return err
}

// step makes one operation. Only the deletion of its sandbox excuses a failure,
// or a pause that came while a call was in progress.
func (w *model) step(ctx context.Context, random *rand.Rand, name string) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	op, pick := operations[random.IntN(len(operations))], random.IntN(modelSandboxes)
	w.mu.Lock()
	m := w.live[len(w.live)-1-pick]
	w.mu.Unlock()

	err := w.apply(ctx, op, m, name)
	var deleted bool
	m.locked(func() { deleted = m.deleted })
	switch code := v1.CodeOf(err); {
	case err == nil:
		w.mu.Lock()
		w.done[op]++
		w.mu.Unlock()
	case deleted && (code == v1.CodeSandboxNotFound || code == v1.CodeSandboxGone || code == v1.CodeSnapshotNotFound):
	case op == "command" && code == v1.CodeSandboxPaused:
	default:
		return fmt.Errorf("%s of %s: %w (%s)", op, m.id, err, code)
	}
	return w.trim(ctx)
}

func TestRacingOperationsLoseNothing(t *testing.T) {
	s := harness.Start(t, "--snapshot-interval=200ms")
	w := &model{c: s.Client(), done: map[string]int{}}
	for range modelSandboxes {
		check(t, w.create(t.Context()))
	}
	var workers sync.WaitGroup
	for worker := range uint64(5) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(*modelSeed, worker))
			for step := 0; step < *modelSteps && !t.Failed(); step++ {
				if err := w.step(t.Context(), random, fmt.Sprintf("write-%d-%d", worker, step)); err != nil {
					t.Errorf("seed %d, worker %d, step %d: %v", *modelSeed, worker, step, err)
				}
			}
		})
	}
	workers.Wait()
	t.Log(w.done)
	for _, op := range append(operations, "delete") {
		if w.done[op] == 0 {
			t.Errorf("no %s succeeded", op)
		}
	}

	// No sandbox is stuck: each can still be read, suspended, woken and deleted.
	for _, m := range w.live {
		for _, op := range []string{"verify", "suspend", "verify"} {
			check(t, w.apply(t.Context(), op, m, ""))
		}
		check(t, w.c.DeleteSandbox(t.Context(), m.id))
	}
	left, err := client.Collect(w.c.Sandboxes(t.Context(), client.SandboxFilter{}))
	check(t, err)
	snaps, err := client.Collect(w.c.Snapshots(t.Context(), client.SnapshotFilter{}))
	check(t, err)
	if len(left)+len(snaps) > 0 {
		t.Errorf("%d sandboxes and %d snapshots are left", len(left), len(snaps))
	}
}
