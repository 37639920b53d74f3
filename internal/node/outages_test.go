package node_test

import (
	"bytes"
	"context"
	"log/slog"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var (
	driverCalls = []fakedriver.Call{
		fakedriver.Start, fakedriver.Adopt, fakedriver.Snapshot, fakedriver.Freeze, fakedriver.Thaw, fakedriver.Salvage, fakedriver.Destroy,
	}
	storeCalls = []nodetest.StoreCall{nodetest.Put, nodetest.Get, nodetest.Collect}
)

// outages begin a fault, and return its end.
var outages = map[string]func(rig) (repair func()){
	"store down": func(r rig) func() {
		r.Store.Fail(errOutage, storeCalls...)
		return r.Store.Heal
	},
	"store hangs": func(r rig) func() {
		r.Store.Hang(storeCalls...)
		return r.Store.Heal
	},
	"disk full": func(r rig) func() {
		r.Host.UsedDiskMiB.Store(nodetest.HostMiB)
		r.Store.Fail(syscall.ENOSPC, nodetest.Put, nodetest.Get)
		r.Driver.Fail(syscall.ENOSPC, fakedriver.Start, fakedriver.Snapshot, fakedriver.Salvage)
		return func() {
			r.Host.UsedDiskMiB.Store(0)
			r.Store.Heal()
			r.Driver.Heal()
		}
	},
	"catalog down": func(r rig) func() { return r.BreakCatalog() },
	"driver hangs": func(r rig) func() {
		r.Driver.Hang(driverCalls...)
		return r.Driver.Heal
	},
}

// backgroundAction is something that a node does unasked.
type backgroundAction struct {
	// prepare returns a sandbox, before the outage.
	prepare func(rig) (id string)
	// trigger, if set, makes the action due during the outage.
	trigger func(r rig, machines []*fakedriver.Machine)
	// done reports whether the action has been taken. sb is zero if it has been deleted.
	done func(r rig, sb sandbox.Sandbox) bool
	// stops is set if the machine must have lost its CPU and network, whatever has failed.
	stops bool
}

func inPhase(phase sandbox.Phase) func(rig, sandbox.Sandbox) bool {
	return func(_ rig, sb sandbox.Sandbox) bool { return sb.Phase() == phase }
}

func hasSnapshot(_ rig, sb sandbox.Sandbox) bool { return sb.SnapshotID != "" }

// timedOut allows for a machine that was given up, since it could not be frozen. Its disk is kept.
func timedOut(_ rig, sb sandbox.Sandbox) bool { return !sb.State.Resident() && sb.SnapshotID != "" }

var backgroundActions = map[string]backgroundAction{
	"end at the deadline": {
		prepare: func(r rig) string { return r.create(timingOut(sandbox.TimeoutEnd)) },
		done:    inPhase(sandbox.PhaseEnded), stops: true,
	},
	"suspend at the deadline": {
		prepare: func(r rig) string { return r.create(timingOut(sandbox.TimeoutSuspend)) },
		done:    timedOut, stops: true,
	},
	"suspend files at the deadline": {
		prepare: func(r rig) string { return r.create(timingOut(sandbox.TimeoutSuspendFiles)) },
		done:    timedOut, stops: true,
	},
	"suspend when idle": {
		prepare: func(r rig) string { return r.create(idling) },
		done:    inPhase(sandbox.PhaseSuspended),
	},
	"displace": {
		prepare: func(r rig) string { return r.create() },
		trigger: func(r rig, _ []*fakedriver.Machine) { r.Host.UsedMemoryMiB.Store(nodetest.HostMiB) },
		done:    inPhase(sandbox.PhaseDisplaced),
	},
	"drain": {
		prepare: func(r rig) string { return r.create() },
		trigger: func(r rig, _ []*fakedriver.Machine) {
			ctx, cancel := context.WithCancel(r.t.Context())
			cancel()
			_ = r.Drain(ctx) // The suspends go on without their caller.
		},
		done: inPhase(sandbox.PhaseDrained),
	},
	"rolling snapshot": {
		prepare: func(r rig) string {
			id := r.create()
			r.startSleeper(id)
			return id
		},
		done: hasSnapshot,
	},
	"handle a death": {
		prepare: func(r rig) string {
			return r.create(func(l *sandbox.Launch) { l.Sandbox.Lifecycle.AutoRecover = false })
		},
		trigger: func(_ rig, machines []*fakedriver.Machine) {
			for _, m := range machines {
				m.Kill(sandbox.CauseRuntimeDied)
			}
		},
		done: func(_ rig, sb sandbox.Sandbox) bool { return sb.State == sandbox.Ended && sb.SnapshotID != "" },
	},
	"end a hung guest": {
		prepare: func(r rig) string { return r.create() },
		trigger: func(_ rig, machines []*fakedriver.Machine) {
			for _, m := range machines {
				m.Stop()
			}
		},
		done: func(_ rig, sb sandbox.Sandbox) bool {
			return sb.State == sandbox.Ended && sb.Ending.Cause == sandbox.CauseGuestHung && sb.SnapshotID != ""
		},
	},
	"recover": {
		prepare: func(r rig) string {
			id := r.create()
			r.Driver.Fail(errOutage, fakedriver.Start)
			defer r.Driver.Heal()
			r.Machine(id).Kill(sandbox.CauseRuntimeDied)
			synctest.Wait()
			return id
		},
		// After its last try, a recovery waits for a request.
		done: func(r rig, sb sandbox.Sandbox) bool {
			_, err := r.readNote(r.Agent(sb.ID))
			return sandbox.CodeOf(err) == sandbox.CodeFileNotFound && r.Record(sb.ID).Generation == 2
		},
	},
	"adopt": {
		prepare: func(r rig) string {
			id := r.create()
			r.Driver.Fail(errOutage, fakedriver.Adopt)
			defer r.Driver.Heal()
			r.Restart()
			synctest.Wait()
			return id
		},
		done: func(r rig, _ sandbox.Sandbox) bool { return r.Info().Sandboxes == 1 },
	},
	"delete after retention": {
		prepare: func(r rig) string {
			id := r.create(func(l *sandbox.Launch) { l.Sandbox.Lifecycle.Retention = 10 * time.Second })
			r.pause(id, sandbox.Pause{})
			return id
		},
		done: func(_ rig, sb sandbox.Sandbox) bool { return sb.ID == "" },
	},
	"store a fork's origin": {
		prepare: func(r rig) string {
			parent := r.create()
			r.Store.Fail(errOutage, nodetest.Put)
			defer r.Store.Heal()
			id := r.fork(parent)
			check(r.t, r.Delete(r.t.Context(), parent, sandbox.CauseRequested))
			synctest.Wait()
			return id
		},
		done: hasSnapshot,
	},
	"refill a pool": {
		prepare: func(r rig) string { return r.create() },
		trigger: func(r rig, _ []*fakedriver.Machine) { r.SetPool("", nodetest.Image, nodetest.Resources, 2, 2) },
		done:    func(r rig, _ sandbox.Sandbox) bool { return r.pool(nodetest.Image).Ready == 2 },
	},
	"collect snapshots": {
		prepare: func(r rig) string {
			deleted := r.create()
			r.checkpoint(deleted)
			check(r.t, r.Delete(r.t.Context(), deleted, sandbox.CauseRequested))
			return r.create()
		},
		done: func(r rig, _ sandbox.Sandbox) bool { return r.Tidy(r.t.Context()) == nil },
	},
}

// errorCounter is a log that counts errors, of which each failed try writes one.
type errorCounter struct {
	slog.Handler
	count *atomic.Int64
}

func (h errorCounter) Handle(ctx context.Context, record slog.Record) error {
	if record.Level == slog.LevelError {
		h.count.Add(1)
	}
	return h.Handler.Handle(ctx, record)
}

// countGoroutines counts those of the caller's synctest bubble.
func countGoroutines(t *testing.T) int {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	own, _, _ := bytes.Cut(stacks, []byte("\n"))
	bubble := regexp.MustCompile(`synctest bubble \d+\]`).Find(own)
	if bubble == nil {
		t.Fatalf("no bubble is named in %q", own)
	}
	return bytes.Count(stacks, bubble)
}

func (r rig) countCalls() (total int) {
	for _, call := range driverCalls {
		total += r.Driver.Count(call)
	}
	for _, call := range storeCalls {
		total += r.Store.Count(call)
	}
	return total
}

func TestEveryBackgroundActionThroughEveryOutage(t *testing.T) {
	for actionName, action := range backgroundActions {
		for outageName, begin := range outages {
			t.Run(actionName+"/"+outageName, func(t *testing.T) {
				var logged atomic.Int64
				configure := func(c *node.Config) {
					nodetest.NoSnapshotCache(c)
					c.Log = slog.New(errorCounter{c.Log.Handler(), &logged})
				}
				simulate(t, func(t *testing.T, r rig) {
					testOutage(t, r, action, begin, outageName, &logged)
				}, onVMs, withRolling, configure)
			})
		}
	}
}

func testOutage(t *testing.T, r rig, action backgroundAction, begin func(rig) func(), outage string, logged *atomic.Int64) {
	const (
		// Back-offs have reached their longest after warmUp. In the window each
		// sandbox then has a try a minute, and a try makes up to six calls. The
		// collection that follows it may fail too, and so may the scan for due sandboxes.
		warmUp, window = 2 * time.Minute, 5 * time.Minute
		maxTries       = 2 * (int(window/sandbox.LongestBackoff) + 1)
		// A try that is in progress has a few goroutines that one that waits lacks.
		goroutineSlack = 6
	)
	kept, deleted := action.prepare(r), action.prepare(r)
	machines := r.Driver.Machines()
	repair := begin(r)
	if action.trigger != nil {
		action.trigger(r, machines)
	}

	wait(warmUp)
	calls, errs, goroutines := r.countCalls(), logged.Load(), countGoroutines(t)
	wait(window)
	if calls, errs := r.countCalls()-calls, int(logged.Load()-errs); calls > 6*maxTries || errs > 3*maxTries {
		t.Errorf("%d calls were made and %d errors logged in %v", calls, errs, window)
	}
	if now := countGoroutines(t); now > goroutines+goroutineSlack {
		t.Errorf("%d goroutines became %d", goroutines, now)
	}
	for _, m := range r.Driver.Machines() {
		if _, connected := r.Gateway.Policy(m); action.stops && connected && outage != "driver hangs" {
			r.wantStopped(m)
		} else if policy, _ := r.Gateway.Policy(m); action.stops && connected && policy.Default != sandbox.Deny {
			t.Errorf("past its deadline a machine has the policy %+v", policy)
		}
	}

	// A delete returns, and only the catalog can make it fail.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := r.Delete(ctx, deleted, sandbox.CauseRequested)
	failed := err != nil && sandbox.CodeOf(err) != sandbox.CodeSandboxNotFound
	if ctx.Err() != nil || failed != (outage == "catalog down") {
		t.Fatalf("the delete returned %v, with its context %v", err, ctx.Err())
	}

	repair()
	if failed {
		check(t, r.Delete(t.Context(), deleted, sandbox.CauseRequested))
	}
	wait(sandbox.LongestBackoff + 10*time.Second)
	sb, _ := r.Catalog.Sandbox(t.Context(), kept)
	if !action.done(r, sb) {
		t.Errorf("after the outage the sandbox is %+v", sb)
	}
	history := strings.Join(r.history(kept), ", ")
	if strings.Count(history, string(sandbox.EventSnapshotFailed)) > 1 {
		t.Errorf("the history repeats its failure: %s", history)
	}
	info := r.Info()
	r.wantMachines(info.Sandboxes + r.pool(nodetest.Image).Ready)
	equal(t, "reserved memory", info.ReservedMiB, len(r.Driver.Machines())*nodetest.Resources.MemoryMiB)
}
