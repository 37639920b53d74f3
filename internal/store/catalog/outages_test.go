//go:build full

package catalog

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// commitMessage is the end of the query that commits.
const commitMessage = "commit\x00"

// These mostly wait for timeouts, so they run at once, whatever -parallel allows.
func TestConnectionsThatAreCut(t *testing.T) {
	t.Parallel()
	var group sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"a commit whose answer is lost is reported truthfully": testLostAnswer,
		"a writer that is cut off lets its team go on":         testStrandedWriter,
		"a leader that is cut off stops, and another leads":    testStrandedLeader,
	} {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}

func testLostAnswer(t *testing.T) {
	url := postgres.NewDatabase()
	wire := newWire(t, url)
	c, witness := withTeams(t, connect(t, wire.url)), connect(t, url)
	for id, test := range map[string]struct {
		fault        fault
		told, stored sandbox.Code
	}{
		"cut after":       {cutAfter, "", ""},
		"cut before":      {cutBefore, sandbox.CodeUnavailable, sandbox.CodeSandboxNotFound},
		"stranded before": {strandBefore, sandbox.CodeUnavailable, sandbox.CodeSandboxNotFound},
	} {
		t.Run(id, func(t *testing.T) {
			wire.spring(commitMessage, test.fault)
			wantCode(t, c.InsertSandbox(t.Context(), box(id), Change{}), test.told)
			wantCode(t, failure(witness.Sandbox(t.Context(), id)), test.stored)
			if wire.trap.Load() != nil {
				t.Error("the connection was not cut")
			}
		})
	}

	marks := func() int { return len(must(texts(t.Context(), witness.reader, `SELECT id FROM commits`))) }
	before := marks()
	must(witness.direct.exec(t.Context(), `UPDATE commits SET at = at - interval '2 hours' WHERE refused`))
	check(c.ForgetCommits(t.Context()))
	same(t, marks(), before-2)
}

func testStrandedWriter(t *testing.T) {
	url := postgres.NewDatabase()
	wire := newWire(t, url)
	cutOff, other := withTeams(t, connect(t, wire.url)), connect(t, url)
	wire.spring("INSERT INTO events", strandBefore)
	wantCode(t, cutOff.InsertSandbox(t.Context(), box("a"), happened(sandbox.EventCreated)), sandbox.CodeUnavailable)

	var group sync.WaitGroup
	for _, id := range []string{"a", "b", "c"} {
		group.Go(func() { wantCode(t, other.InsertSandbox(t.Context(), box(id), Change{}), "") })
	}
	eventually(t, "the team's writers to be held up", func() bool { return waitingForLocks(other) > 0 })
	insert(t, other, "of another team", func(sb *sandbox.Sandbox) { sb.Team = theirs })
	// Each one that waited in the database would hold up the team in its turn, if this process were cut off too.
	same(t, waitingForLocks(other), 1)
	group.Wait()
}

func testStrandedLeader(t *testing.T) {
	url := postgres.NewDatabase()
	wire := newWire(t, url)
	a, b := connect(t, wire.url), connect(t, url)
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	steps := make(chan string, 4)
	lead := func(c *Catalog, name string) {
		c.Lead(ctx, "job", func(held context.Context) {
			steps <- name + " leads"
			<-held.Done()
			steps <- name + " stops"
		})
	}
	group.Go(func() { lead(a, "a") })
	same(t, <-steps, "a leads")
	group.Go(func() { lead(b, "b") })
	left := func() (d time.Duration) {
		check(b.reader.row(ctx, `SELECT expires_at - `+b.engine.now()+` FROM locks`).Scan(&d))
		return d
	}
	wire.close()
	same(t, <-steps, "a stops")
	if left() <= 0 {
		t.Error("the leader outlasted its lock")
	}
	must(b.direct.exec(ctx, `UPDATE locks SET expires_at = expires_at - $1`, int64(lockLife)))
	same(t, <-steps, "b leads")
}

func wantOutage(t *testing.T, err error) {
	t.Helper()
	shown, _ := errors.AsType[*sandbox.Error](err)
	if shown == nil || shown.Code != sandbox.CodeUnavailable || shown.RetryAfter == 0 {
		t.Fatalf("got %v", err)
	}
	// Some callers put the whole error in a build's log or an event.
	for _, private := range []string{"hunter2", "127.0.0.1", "user="} {
		if text := shown.Hint + err.Error(); strings.Contains(text, private) {
			t.Errorf("%q tells of %s", text, private)
		}
	}
}

func TestADatabaseThatIsDownIsUnavailable(t *testing.T) {
	wire := newWire(t, postgres.NewDatabase())
	c, ctx := withTeams(t, connect(t, wire.url)), t.Context()
	sb := insert(t, c, "a")
	wire.close()
	// The first round meets broken connections, and the second refused ones.
	for range 2 {
		wantOutage(t, failure(c.Sandbox(ctx, "a")))
		wantOutage(t, failure(c.UpdateSandbox(ctx, sb, end, Change{})))
		wantOutage(t, c.Ping(ctx))
		wantOutage(t, failure(c.LastEventSeq(ctx, ours)))
		wantOutage(t, failure(c.JoinNode(ctx, "node", 0)))
		_, _, err := c.Usage(ctx, ours, dawn)
		wantOutage(t, err)
		_, _, err = c.Lock(ctx, "lock")
		wantOutage(t, err)
	}
	for _, url := range []string{wire.url, "postgres://brig:hunter2@%zz/x", "host=x password=hunter2"} {
		if _, err := OpenPostgres(ctx, url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("opening gave %v", err)
		}
	}
}

// It is not parallel, since every test shares the server.
func TestWorkGoesOnAfterACrashOfTheDatabase(t *testing.T) {
	c := withTeams(t, connect(t, postgres.NewDatabase()))
	sb := insert(t, c, "a")
	postgres.Kill()
	wantOutage(t, failure(c.UpdateSandbox(t.Context(), sb, end, Change{})))
	postgres.Restart()
	eventually(t, "a write", func() bool {
		_, err := c.UpdateSandbox(t.Context(), sb, nextEpoch, Change{})
		if err != nil {
			wantOutage(t, err)
		}
		return err == nil
	})
}
