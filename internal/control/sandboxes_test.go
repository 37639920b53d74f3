package control_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

type labels = map[string]string

func TestABadCreateNamesItsCauseAndMakesNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		many := labels{}
		for i := range 129 {
			many[strconv.Itoa(i)] = ""
		}
		for cause, req := range map[string]control.CreateRequest{
			"not both":        {Template: "a", Snapshot: "b"},
			"needs a name":    {Reuse: true},
			"idempotency key": {IdempotencyKey: strings.Repeat("k", 257)},
			"sandbox name":    {Name: "-a"},
			"129 labels":      {Labels: many},
			"label's name":    {Labels: labels{"": "a"}},
			"longer than":     {Labels: labels{"a": strings.Repeat("v", 8193)}},
			"no NUL":          {Labels: labels{"a": "\x00"}},
			"A=B":             {Env: labels{"A=B": "c"}},
			"the timeout":     {Timeout: -1},
			"not an action":   {Lifecycle: &sandbox.Lifecycle{OnTimeout: "explode"}},
			"idle timeout":    {Lifecycle: &sandbox.Lifecycle{OnTimeout: sandbox.TimeoutEnd, IdleTimeout: -1}},
			"wake timeout":    {Lifecycle: &sandbox.Lifecycle{OnTimeout: sandbox.TimeoutEnd, WakeTimeout: -1}},
			"retention":       {Lifecycle: &sandbox.Lifecycle{OnTimeout: sandbox.TimeoutEnd, Retention: -1}},
			"33 CPUs":         {Resources: sandbox.Resources{CPUs: 33}},
			"MiB of memory":   {Resources: sandbox.Resources{MemoryMiB: 2 * nodetest.HostMiB}},
			"MiB of disk":     {Resources: sandbox.Resources{DiskMiB: 1}},
		} {
			wantInvalid(t, f.createError(req), cause)
		}
		same(t, len(f.Node.Driver.Machines()), 0)
	})
}

func TestRepeatedCreatesMakeOneSandbox(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for _, req := range []control.CreateRequest{{IdempotencyKey: "k"}, {Name: "work", Reuse: true}} {
			var requests sync.WaitGroup
			ids, created := make([]string, 4), make([]bool, 4)
			for i := range ids {
				requests.Go(func() {
					sb, made, err := f.Create(f.ctx, f.us, req)
					check(err)
					ids[i], created[i] = sb.ID, made
				})
			}
			requests.Wait()
			same(t, len(slices.Compact(ids)), 1)
			same(t, len(slices.DeleteFunc(created, func(made bool) bool { return !made })), 1)

			_, made, err := f.Create(f.ctx, f.them, req)
			check(err)
			same(t, made, true)
		}
		wantCode(t, f.createError(control.CreateRequest{IdempotencyKey: "k", Timeout: time.Hour}), sandbox.CodeConflict)
		wantCode(t, f.createError(control.CreateRequest{Name: "work"}), sandbox.CodeAlreadyExists)
	})
}

func TestARepeatedBatchMakesOnlyWhatIsMissing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		wantInvalid(t, errorOf(f.CreateBatch(f.ctx, f.us, control.CreateRequest{}, 101)), "1 to 100")
		wantInvalid(t, errorOf(f.CreateBatch(f.ctx, f.us, control.CreateRequest{Name: "a"}, 2)), "share a name")
		wantInvalid(t, errorOf(f.CreateBatch(f.ctx, f.us, control.CreateRequest{Timeout: -1}, 2)), "timeout")
		batch := func() (ids []string) {
			for _, one := range must(f.CreateBatch(f.ctx, f.us, control.CreateRequest{IdempotencyKey: "k"}, 3)) {
				if one.Err == nil {
					ids = append(ids, one.Sandbox.ID)
				}
			}
			return ids
		}
		f.setQuota(sandbox.Quota{Sandboxes: 2})
		first := batch()
		f.setQuota(sandbox.Quota{})
		second := batch()
		if len(first) != 2 || len(second) != 3 || !slices.Contains(second, first[0]) || !slices.Contains(second, first[1]) {
			t.Errorf("the batch made %v, and then %v", first, second)
		}
	})
}

func TestUpdatesAreCheckedAndWakeNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb := f.create(control.CreateRequest{Labels: labels{"count": ""}})
		same(t, sb.Lifecycle, f.DefaultLifecycle())
		f.pause(sb.ID, sandbox.Pause{})
		for cause, update := range map[string]sandbox.Update{
			"timeout": {Timeout: new(-time.Second)}, "label": {Labels: labels{"": ""}}, "action": {Lifecycle: &sandbox.Lifecycle{}},
		} {
			wantInvalid(t, errorOf(f.Update(f.ctx, f.us, sb.ID, update)), cause)
		}
		var edits sync.WaitGroup
		for range 5 {
			edits.Go(func() {
				must(f.Edit(f.ctx, f.us, sb.ID, func(now sandbox.Sandbox) sandbox.Update {
					time.Sleep(time.Millisecond) // An edit that did not wait its turn would read now.
					return sandbox.Update{Labels: labels{"count": now.Labels["count"] + "x"}}
				}))
			})
		}
		edits.Wait()
		sb = must(f.Get(f.ctx, f.us, sb.ID))
		same(t, sb.Labels, labels{"count": "xxxxx"})
		same(t, sb.Phase(), sandbox.PhaseSuspended)
	})
}

func TestOnlyARebootChangesASandboxsSize(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		id, larger := f.create(control.CreateRequest{}).ID, sandbox.Resources{MemoryMiB: 512}
		wantInvalid(t, errorOf(f.Pause(f.ctx, f.us, id, sandbox.Pause{Freeze: true, FilesOnly: true})), "files-only")
		f.pause(id, sandbox.Pause{})
		for cause, resume := range map[string]sandbox.Resume{
			"another size": {Resources: larger}, "99 CPUs": {Resources: sandbox.Resources{CPUs: 99}, Reboot: true}, "timeout": {Timeout: -1},
		} {
			wantInvalid(t, errorOf(f.Resume(f.ctx, f.us, id, resume)), cause)
		}
		sb, _, err := f.Resume(f.ctx, f.us, id, sandbox.Resume{Resources: larger, Reboot: true})
		check(err)
		same(t, sb.Resources, larger.Or(nodetest.Resources))
	})
}

func TestListsByAppearanceHaveFullPages(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		var ids []string
		for range 7 {
			ids = append(ids, f.create(control.CreateRequest{}).ID)
			time.Sleep(time.Millisecond)
		}
		for _, i := range []int{1, 2, 3, 6} {
			f.pause(ids[i], sandbox.Pause{})
		}
		f.Displace(ids[0])
		check(errorOf(f.Resume(f.ctx, f.us, ids[4], sandbox.Resume{})))
		check(errorOf(f.Resume(f.ctx, f.us, ids[2], sandbox.Resume{})))
		f.pause(ids[2], sandbox.Pause{Freeze: true})
		f.create(control.CreateRequest{Timeout: time.Second})
		time.Sleep(5 * time.Second)

		pages := func(want control.Appearance, limit int) (pages [][]string) {
			q := sandbox.Query{PageRequest: sandbox.PageRequest{Limit: limit, OldestFirst: true}}
			for {
				page := must(f.ListAppearing(f.ctx, f.us, q, want))
				pages = append(pages, idsOf(page.Items))
				if page.Next == "" {
					return pages
				}
				q.Cursor = page.Next
			}
		}
		same(t, pages(control.Appearance{Running: true}, 2), [][]string{{ids[0], ids[4]}, {ids[5]}})
		same(t, pages(control.Appearance{Running: true}, 3), [][]string{{ids[0], ids[4], ids[5]}})
		same(t, pages(control.Appearance{Paused: true}, 2), [][]string{{ids[1], ids[2]}, {ids[3], ids[6]}})
		same(t, pages(control.Appearance{Running: true, Paused: true}, 0), [][]string{ids})
		wantInvalid(t, errorOf(f.List(f.ctx, f.us, sandbox.Query{PageRequest: sandbox.PageRequest{Limit: 1001}})), "1 to 1000")
	})
}

func TestGetLiveNeverShowsASandboxPastItsDeadline(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		ending := f.create(control.CreateRequest{Timeout: 1500 * time.Millisecond})
		pausing := f.create(control.CreateRequest{Timeout: 1500 * time.Millisecond, Lifecycle: &sandbox.Lifecycle{OnTimeout: sandbox.TimeoutSuspend}})
		slow := f.Node.Machine(pausing.ID)
		slow.Hang(fakedriver.Snapshot)
		time.AfterFunc(5*time.Second, slow.Heal)
		time.Sleep(time.Until(pausing.Deadline))
		wantCode(t, errorOf(f.GetLive(f.ctx, f.us, ending.ID)), sandbox.CodeSandboxGone)
		same(t, must(f.GetLive(f.ctx, f.us, pausing.ID)).AppearsPaused(), true)
	})
}

func TestDeletingByLabelsNeedsThemAll(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		both := f.create(control.CreateRequest{Labels: labels{"a": "1", "b": "2"}})
		one := f.create(control.CreateRequest{Labels: labels{"a": "1"}})
		wantInvalid(t, errorOf(f.DeleteByLabels(f.ctx, f.us, nil)), "at least one")
		same(t, must(f.DeleteByLabels(f.ctx, f.us, both.Labels)), []string{both.ID})
		same(t, idsOf(must(f.List(f.ctx, f.us, sandbox.Query{})).Items), []string{one.ID})
	})
}

func TestALeaseDeletesItsSandboxesUnlessItIsRenewed(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.maintain()
		wantInvalid(t, errorOf(f.CreateLease(f.ctx, f.us, time.Millisecond)), "one second")
		alive := func() int { return len(must(f.List(f.ctx, f.us, sandbox.Query{})).Items) }
		lease := must(f.CreateLease(f.ctx, f.us, 3*time.Second)).ID
		sb := f.create(control.CreateRequest{Lease: lease})
		check(must(f.Fork(f.ctx, f.us, sb.ID, sandbox.Fork{}))[0].Err)
		// The service has just started, so the holder may not have been able to renew.
		time.Sleep(8 * time.Second)
		for range 4 {
			must(f.RenewLease(f.ctx, f.us, lease))
			time.Sleep(2 * time.Second)
		}
		same(t, alive(), 2)
		time.Sleep(3 * time.Second)
		same(t, alive(), 0)
		wantCode(t, errorOf(f.RenewLease(f.ctx, f.us, lease)), sandbox.CodeNotFound)
		history := must(f.Events(f.ctx, f.us, sb.ID, 0, 0))
		same(t, history[len(history)-1].Cause, sandbox.CauseLeaseExpired)

		lease = must(f.CreateLease(f.ctx, f.us, time.Hour)).ID
		f.create(control.CreateRequest{Lease: lease})
		f.create(control.CreateRequest{})
		check(f.ReleaseLease(f.ctx, f.us, lease))
		same(t, alive(), 1)
	})
}

func TestAnEventStreamHasItsTeamsEventsFromNowOn(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb := f.create(control.CreateRequest{})
		act := func(int64) error {
			check(errorOf(f.Create(f.ctx, f.them, control.CreateRequest{})))
			f.pause(sb.ID, sandbox.Pause{Freeze: true})
			time.AfterFunc(time.Second, func() { check(f.Delete(f.ctx, f.us, sb.ID)) })
			return nil
		}
		var got []sandbox.EventType
		done := errors.New("done")
		err := f.FollowEvents(f.ctx, f.us, -1, act, func(event sandbox.Event) error {
			got = append(got, event.Type)
			if event.Type == sandbox.EventDeleted {
				return done
			}
			return nil
		})
		same(t, err, done)
		same(t, got, []sandbox.EventType{sandbox.EventFrozen, sandbox.EventDeleted})
		time.Sleep(time.Second) // The delete returns.
	})
}

func TestWebhooksAreChecked(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for _, address := range []string{"", "ftp://hooks.test", "https://", "https://hooks.test/" + strings.Repeat("a", 2048)} {
			wantInvalid(t, errorOf(f.CreateWebhook(f.ctx, f.us, address, nil)), "URL")
		}
		wantInvalid(t, errorOf(f.CreateWebhook(f.ctx, f.us, "https://hooks.test", []sandbox.EventType{"born"})), "type of event")
		for range 20 {
			check(errorOf(f.CreateWebhook(f.ctx, f.us, "https://hooks.test", nil)))
		}
		wantCode(t, errorOf(f.CreateWebhook(f.ctx, f.us, "https://hooks.test", nil)), sandbox.CodeQuotaExceeded)
	})
}
